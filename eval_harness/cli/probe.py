"""`distgen probe`, `locate`, `explain` and `tune`."""

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import eval_harness

from ..keywords import TUNE_KEYS
from .output import conclude, print_estimate
from .probe_flags import Number, Text, Texts, with_probe_flags


@with_probe_flags()
def probe(context: typer.Context, **flags: Any) -> None:
    """Find how far back a pretrained model still recalls."""
    models, variants, options, progress = flags["models"], flags["variant"], _options(context), not flags["quiet"]
    if flags["dry_run"]:
        from ..commands.dry_run import estimate_probe
        from ..probing.variants import parse_variants

        _load_plugins(options)
        estimate = estimate_probe(models, parse_variants(options, variants), progress=progress)
        print_estimate(estimate, as_json=flags["as_json"])
        return
    options |= {"variants": variants, "max_drop": flags["max_drop"], "fail_under": flags["fail_under"]}
    conclude(eval_harness.probe(models, out=_folder(context), progress=progress, **options), flags["as_json"])


@with_probe_flags("audit", "layout", "controls")
def locate(
    context: typer.Context,
    over: Annotated[
        str,
        Option(
            metavar="distance|length",
            help="What is searched. With distance, the context length is fixed and the fact moves back. With length, "
            "the fact stays near and the context grows.",
        ),
    ] = "distance",
    context_length: Annotated[
        Texts,
        Option(
            metavar="TOKENS",
            help="The number of tokens in each row, which is 1024 by default. With --over length it is the longest "
            "row, or two numbers give the shortest and the longest.",
        ),
    ] = None,
    distances: Annotated[
        Texts,
        Option(
            metavar="FIRST,LAST",
            help="The range of distances to search, which by default is all that fits the context. With --over "
            "length, give the one distance at which the fact stays.",
        ),
    ] = None,
    examples: Annotated[
        Number,
        Option(
            metavar="N",
            help="How many fresh examples confirm the edge that the search finds, from 6 to 128. The default is 16, "
            "and with more the search is longer too.",
        ),
    ] = None,
    **flags: Any,
) -> None:
    """Find the distance or the length at which recall breaks, with few requests."""
    models, variants, options, progress = flags["models"], flags["variant"], _options(context), not flags["quiet"]
    if flags["dry_run"]:
        from ..commands.dry_run import estimate_probe
        from ..commands.locate import plan_location

        _load_plugins(options)
        estimate = estimate_probe(models, *plan_location(over, options, variants), progress=progress)
        print_estimate(estimate, as_json=flags["as_json"])
        return
    options |= {"variants": variants, "max_drop": flags["max_drop"], "fail_under": flags["fail_under"]}
    found = eval_harness.locate(models, over=over, out=_folder(context), progress=progress, **options)
    conclude(found, flags["as_json"])


@with_probe_flags("variant", "max_drop", "fail_under", "audit", "layout", "anchor", "isolated")
def explain(
    context: typer.Context,
    context_length: Annotated[
        Texts,
        Option(
            metavar="TOKENS",
            help="The number of tokens in a full-length row, which is compared with short ones. The default is 1024.",
        ),
    ] = None,
    distances: Annotated[
        Texts,
        Option(
            metavar="NEAR,FAR",
            help="The two distances that are compared. By default they are the smallest at which all look-alikes fit, "
            "and the largest.",
        ),
    ] = None,
    heads: Annotated[
        bool,
        Option(
            "--heads",
            help="Also find the attention heads that look most at the asked fact, and score the model with them "
            "switched off. This needs a local model.",
        ),
    ] = False,
    **flags: Any,
) -> None:
    """Tell whether a model misses facts because of the task, look-alikes, the context length or the distance."""
    models, options, progress = flags["models"], _options(context), not flags["quiet"]
    if flags["dry_run"]:
        from ..commands.dry_run import estimate_probe
        from ..commands.explain import explanation_variants

        _load_plugins(options)
        estimate = estimate_probe(models, explanation_variants(options, heads=heads), progress=progress)
        print_estimate(estimate, as_json=flags["as_json"])
        return
    found = eval_harness.explain(models, heads=heads, out=_folder(context), progress=progress, **options)
    conclude(found, flags["as_json"])


@with_probe_flags(only=[*TUNE_KEYS, "out", "as_json", "quiet"])
def tune(
    context: typer.Context,
    model: Annotated[str, Argument(metavar="MODEL", help="The pretrained model to repair, as a Hub id or a folder.")],
    overrides: Annotated[
        Texts,
        Argument(
            metavar="[KEY=VALUE]...",
            help="Settings of the training, such as train.steps=200 or model.lora=16. By default a LoRA of rank 8 "
            "takes 32 steps at a learning rate of 2e-4, or 50 steps on your own records.",
        ),
    ] = None,
    probe: Annotated[
        Texts,
        Option(
            metavar="NAME",
            help="The recall tests that are run before and after training. The default is key_value, whose wording is "
            "trained on, and code, whose wording is not.",
        ),
    ] = None,
    context_length: Annotated[
        Number,
        Option(
            metavar="TOKENS",
            help="The number of tokens in each row of the tests and of the training. The default is 1024.",
        ),
    ] = None,
    data: Annotated[
        Text,
        Option(
            metavar="DATA",
            help="Train on your own records in place of generated facts, and test on a part of them that is held out. "
            "They are a file, a datasets folder or a Hub id.",
        ),
    ] = None,
    merge: Annotated[
        bool,
        Option("--merge", help="Also save a whole model with the adapter added into its weights, in the folder model."),
    ] = False,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Print the memory that probing and training would need. No weights are loaded, and nothing is "
            "written.",
        ),
    ] = False,
    **flags: Any,
) -> None:
    """Probe a pretrained model, train an adapter, and probe it again."""
    options, as_json = _options(context), flags["as_json"]
    options["overrides"] = overrides
    if dry_run:
        from ..commands.dry_run import estimate_tuning

        print_estimate(estimate_tuning(**options), as_json=as_json)
        return
    tuning = eval_harness.tune(out=flags["out"], progress=not flags["quiet"], **options)
    models = [f"Adapter: {tuning.folder}/adapter", *([f"Merged model: {tuning.folder}/model"] if merge else [])]
    conclude(tuning, as_json, *models)


def _options(context: typer.Context) -> dict[str, Any]:
    """Give the flags that are settings of the probe, which all three of the library's functions take as keywords."""
    own = ("models", "out", "variant", "max_drop", "fail_under", "heads", "over", "dry_run", "as_json", "quiet")
    return {key: value for key, value in context.params.items() if key not in own and value not in (None, ())}


def _folder(context: typer.Context) -> Path:
    from ..commands.probe import folder_for

    given = context.params
    decisive = _options(context) | {key: given[key] for key in ("variant", "over") if given.get(key)}
    return Path(given["out"] or folder_for(str(context.command.name), list(given["models"]), decisive))


def _load_plugins(options: dict[str, Any]) -> None:
    from ..studies.plugins import load_plugins

    load_plugins(options.get("plugin") or ())
