"""What a server counted of one curve's rows, and how far that lies from our own counts."""

from typing import Any

import pandas as pd

from ..storage.manifests import ProbeCurve

TOKENS = ["prompt_tokens", "cached_tokens", "completion_tokens"]
COLUMNS = [*TOKENS, "approximate", "count_error", "count_error_low", "count_error_high", "unfinished"]
_JOIN_TOKENS = 2  # by which counts may vary where a message meets its template


def usage(items: pd.DataFrame, curve: ProbeCurve) -> dict[str, Any]:
    """The `COLUMNS`. A template adds the same tokens to every row; any other difference is another tokenizer's."""
    counts = items.reindex(columns=["sent_tokens", *TOKENS]).astype(float)
    surplus = counts["prompt_tokens"] - counts["sent_tokens"]
    error = surplus / counts["sent_tokens"]
    has_template = curve.api == "chat"
    splits_otherwise = surplus.max() - surplus.min() > _JOIN_TOKENS if has_template else surplus.abs().max() > 0
    return counts[TOKENS].sum(min_count=1).to_dict() | {
        "approximate": bool(curve.stand_in or splits_otherwise),
        "count_error": error.dropna().median(),
        "count_error_low": error.min(),
        "count_error_high": error.max(),
        "unfinished": " ".join(f"{distance}:{count}" for distance, count in unfinished(items).items()),
    }


def unfinished(items: pd.DataFrame) -> pd.Series:
    """By distance."""
    return items[items["status"] == "unfinished"].groupby("distance").size()
