"""Tables of attention with a row for each head, as `inspect` and `explain --heads` make them."""

import numpy as np
import pandas as pd

Head = tuple[int, int]  # its layer, and its place there


def by_head(**shares: np.ndarray) -> pd.DataFrame:
    """Turn arrays of (layers, heads) into columns."""
    layer, head = np.indices(next(iter(shares.values())).shape).reshape(2, -1)
    return pd.DataFrame({"layer": layer, "head": head} | {name: each.ravel() for name, each in shares.items()})


def strongest(shares: pd.DataFrame, column: str, count: int = 1) -> list[Head]:
    """Give the heads with the largest mean in this column."""
    means = shares.groupby(["layer", "head"])[column].mean()
    return [(int(layer), int(head)) for layer, head in means.nlargest(count).index]
