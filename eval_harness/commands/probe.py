"""Finding how far back pretrained models still recall."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..analysis.gate import check_fail_under, check_max_drop
from ..backends.backend import BACKENDS
from ..errors import UsageError
from ..folders.scores import ProbeResults
from ..probing.loop import score_missing_rows, write_results
from ..probing.variants import Variant, Variants, parse_variants
from ..progress import progress_bars
from ..runtime.ranks import Ranks
from ..storage.atomic import StrPath, default_folder
from ..storage.folder import output_folder
from ..storage.json_files import short_hash
from ..storage.manifests import ProbeManifest
from ..studies.plugins import load_plugins


def probe(
    models: Any,
    *,
    variants: Variants | None = None,
    max_drop: float | None = None,
    fail_under: float | None = None,
    out: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> ProbeResults:
    """Measure how far back pretrained models still recall, at a fixed context length.

    Args:
        models: A Hub id, a folder or a model in memory, or a list of those; with `endpoint`, the server's names.
        variants: Changes to try on the same examples, by name, such as `{"kv4": {"cache": "int4"}}`. Each sets any of
            the `options`, or `model`. The result's `differences` then has each variant minus `base`.
        max_drop: With this, `gate` is `pass` only if a larger drop is ruled out at every distance of every variant.
        fail_under: With this, `gate` is `pass` only if no distance has a lower score.
        out: Where to save items as they finish, and then the tables and the report. The same call continues there.
            By default nothing is written.
        progress: Whether to show progress on standard error.
        options: The flags of `distgen probe` as keywords, such as `probe="code"`, `context_length=512`,
            `distances=[16, 256]`, `examples=32` and `chat=True`. `tokenizer` may be a name or a tokenizer.

    Raises:
        UsageError: For bad input, as early as it can be known. For an incomplete probe, see `Results.failed`.
    """
    load_plugins(options.get("plugin") or ())
    parsed, ranks = parse_variants(options, variants), Ranks()
    check_gates(models, parsed, max_drop, fail_under)
    with progress_bars(progress and ranks.is_rank_0) as bars, output_folder(out, ProbeManifest) as folder:  # noqa: SIM117
        with score_missing_rows(models, parsed, folder, ranks, bars):
            ranks.on_rank_0(lambda: folder.note(max_drop=max_drop, fail_under=fail_under))
            return write_results(ProbeResults, folder, ranks)


def check_gates(models: Any, variants: Sequence[Variant], max_drop: float | None, fail_under: float | None) -> None:
    check_max_drop(max_drop)
    check_fail_under(fail_under)
    if max_drop is not None and len(variants) == 1 and not (isinstance(models, list | tuple) and models[1:]):
        raise UsageError("--max-drop compares variants with base. Add a --variant, or use --fail-under.")


def folder_for(command: str, models: Sequence[str], options: dict[str, Any]) -> Path:
    """Name the default folder by all that decides the scores."""
    pace = [
        "save_inputs",
        "audit",
        "budget",
        "price",
        *(option for kind in BACKENDS.values() for option in kind.pace_options),
    ]
    decisive = sorted((key, value) for key, value in options.items() if value is not False and key not in pace)
    return default_folder(command, Path(models[0]).name, short_hash((list(models), decisive)))
