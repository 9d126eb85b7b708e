"""Finding the distance, or the context length, at which a model's recall breaks."""

import functools
from collections.abc import Mapping
from typing import Any

from ..analysis.edge import EXAMPLES
from ..errors import UsageError
from ..folders.location import Location, LocationManifest
from ..keywords import flag
from ..probing.loop import Planner, score_missing_rows, write_results
from ..probing.search import plan_searches
from ..probing.variants import Variant, Variants, parse_variants
from ..progress import progress_bars
from ..runtime.ranks import Ranks
from ..storage.atomic import StrPath
from ..storage.folder import output_folder
from ..studies.plugins import load_plugins
from .probe import check_gates

FEWEST_EXAMPLES, MOST_EXAMPLES = 6, 128
_NOT_OF_A_SEARCH = {"layout": "block", "audit": None, "controls": None}  # each may only be given as its default


def locate(
    models: Any,
    *,
    over: str = "distance",
    variants: Variants | None = None,
    max_drop: float | None = None,
    fail_under: float | None = None,
    out: StrPath | None = None,
    progress: bool = True,
    **options: Any,
) -> Location:
    """Search for the point at which recall breaks, and confirm it on fresh examples, in at most 116 rows by default.

    Args:
        models: As in `probe`.
        over: With `distance` the context length is fixed, and with `length` the source stays near its query.
        variants: As in `probe`. Each variant has a search of its own.
        max_drop: As in `probe`, at the two ends of the range. Between them, a variant's edge must not be nearer.
        fail_under: As in `probe`, at the points where the fresh examples are asked.
        out: Where to save items as they finish, and then the tables and the report. The same call continues there.
            By default nothing is written.
        progress: Whether to show progress on standard error.
        options: As in `probe`. `examples` is the number that confirm, 16 by default, and the search grows with it. Two
            `distances`, or over the length two values of `context_length`, are the ends of the range.

    Returns:
        Results with a `verdict`, and with `edge`, `edge_low` and `edge_high` in tokens if it is `edge`.
    """
    load_plugins(options.get("plugin") or ())
    (parsed, plan), ranks = plan_location(over, options, variants), Ranks()
    check_gates(models, parsed, max_drop, fail_under)
    with progress_bars(progress and ranks.is_rank_0) as bars, output_folder(out, LocationManifest) as folder:  # noqa: SIM117
        with score_missing_rows(models, parsed, folder, ranks, bars, plan):
            ranks.on_rank_0(lambda: folder.note(max_drop=max_drop, fail_under=fail_under))
            return write_results(Location, folder, ranks)


def plan_location(over: str, options: Mapping[str, Any], variants: Variants | None) -> tuple[list[Variant], Planner]:
    """Check the settings, and give the variants and the function that plans their searches."""
    if over not in ("distance", "length"):
        raise UsageError(f"--over {over}: choose distance or length.")
    examples = EXAMPLES if options.get("examples") is None else options["examples"]
    parsed = parse_variants({**options, "examples": examples}, variants)
    rows = parsed[0].row_options
    if given := [key for key, default in _NOT_OF_A_SEARCH.items() if getattr(rows, key) != default]:
        raise UsageError(f"{flag(given[0])} does not apply to locate, whose search sets the rows. Remove it.")
    if not FEWEST_EXAMPLES <= rows.examples <= MOST_EXAMPLES:
        raise UsageError(f"--examples {rows.examples}: a search takes from {FEWEST_EXAMPLES} to {MOST_EXAMPLES}.")
    if over == "length" and any(variant.row_options.anchor != "query" for variant in parsed):
        raise UsageError("with --anchor source, a longer row only has more tokens after its answer. Remove it.")
    if over == "length" and any(variant.row_options.context_length != rows.context_length for variant in parsed):
        raise UsageError("with --over length, a variant cannot change context_length, which is what is searched.")
    return parsed, functools.partial(plan_searches, over=over)
