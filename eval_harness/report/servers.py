"""What a reader must know about scores that came from a server."""

import pandas as pd

from ..storage.manifests import ProbeManifest

_PENALTY = (
    "its near scores may include a repeat penalty, which could not be switched off. Ollama applies one to the last 64 "
    "tokens, by default before version 0.32.10, and only its own routes under /api take a request to stop. Let those "
    "be reached, or put `PARAMETER repeat_penalty 1` into the Modelfile"
)
_OTHER_TOKENS = (
    "its server splits the rows into other tokens than the tokenizer does, so its answers may differ from the local "
    "model's. Check --tokenizer. Ollama may lose a model's own way to split text when it imports safetensors, and "
    "keeps it when it imports a GGUF file"
)


def server_warnings(summary: pd.DataFrame, manifests: list[ProbeManifest]) -> list[tuple[str, str]]:
    """Give the reasons why a server's scores may not be the local model's. A report opens with them."""
    warnings = [(model, _PENALTY) for manifest in manifests for model in manifest.penalized]
    if "approximate" in summary:
        split_otherwise = summary[summary["approximate"].eq(True) & ~summary["prompt"].isin(["message", "messages"])]
        warnings += [(model, _OTHER_TOKENS) for model in split_otherwise["model"].unique()]
    return warnings


def server_caveats(summary: pd.DataFrame, manifests: list[ProbeManifest]) -> list[str]:
    caveats = []
    for manifest in manifests:
        for model, refused in manifest.refused_parameters.items():
            sampled = " Its answers may be sampled, and not the likeliest." if "temperature" in refused else ""
            caveats.append(f"The server of {model} refused {', '.join(refused)}, so requests went without.{sampled}")
    if "prompt_tokens" not in summary:
        return caveats
    for model, curves in summary.groupby("model", sort=False):
        counted = curves.dropna(subset="prompt_tokens")
        if len(counted):
            caveats.append(_usage(str(model), counted))
        if curves["approximate"].eq(True).any():
            other = "tokenizer or chat template" if curves["prompt"].eq("messages").any() else "tokenizer"
            caveats.append(f"The distances of {model} are approximate: another {other} counted them. {_error(counted)}")
        elif len(counted) and counted[["count_error_low", "count_error_high"]].ne(0).any(axis=None):
            shift = "may shift the distances" if curves["prompt"].eq("messages").any() else "shifts no distance"
            caveats.append(f"The server of {model} has its own chat template, which {shift}. {_error(counted)}")
    return caveats


def distance_label(summary: pd.DataFrame) -> str:
    approximate = "approximate" in summary and summary["approximate"].eq(True).any()
    return "distance (tokens, approximate)" if approximate else "distance (tokens)"


def _usage(model: str, curves: pd.DataFrame) -> str:
    prompt, cached, generated = (
        curves[f"{kind}_tokens"].sum(min_count=1) for kind in ("prompt", "cached", "completion")
    )
    words = f"{model} read {prompt:,.0f} prompt tokens" + ("" if pd.isna(cached) else f", {cached:,.0f} of them cached")
    return words + ("." if pd.isna(generated) else f", and generated {generated:,.0f}.")


def _error(curves: pd.DataFrame) -> str:
    if curves.empty:
        return "The server gave no counts to measure the error by."
    spread = f"{curves['count_error_low'].min():+.1%} to {curves['count_error_high'].max():+.1%}"
    error = float(curves["count_error"].median())
    return f"Its counts of whole prompts differ from ours by {error:+.1%} (rows: {spread})."
