"""The harness's scores as an `evaluate` module. It is published together with `scores.py` and `summary.py`."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate
import pandas as pd

from .scores import IGNORED, score_answers, tabulate, totals
from .summary import summarize

DESCRIPTION = "Exact match at each distance between a source and its recall, in and outside the training band."
INPUTS = """
Args:
    predictions: For each row, the token id predicted for each place. A causal model's logits at place t predict
        place t + 1, so pass `logits.argmax(-1)[:, :-1]`.
    references: The right ids, with -100 where a place is not scored: `labels[:, 1:]`. A row scores one answer.
    distances: Each row's distance.
    band: The distances seen in training, such as `range(15, 26)`.
Returns:
    `exact_match` and `token_accuracy` over all rows; the summary (`in_band`, `below_band`, `above_band`,
    `out_of_band`, `worst`, `worst_distance`, `ratio`, `reach_low`, `reach_high`, `learned_band`), without what the
    tested distances leave undefined; and `exact_match_at_D` for each distance D. All are plain numbers, so that
    `Trainer` can log them. With `table=True`, also `per_distance`: a row for each distance, with its interval.
"""


class DistanceGeneralization(evaluate.Metric):
    def _info(self) -> evaluate.MetricInfo:
        ids = datasets.List(datasets.Value("int64"))
        features = datasets.Features({"predictions": ids, "references": ids, "distances": datasets.Value("int64")})
        return evaluate.MetricInfo(description=DESCRIPTION, citation="", inputs_description=INPUTS, features=features)

    def _compute(
        self,
        predictions: Sequence[Sequence[int]],
        references: Sequence[Sequence[int]],
        distances: Sequence[int],
        band: Sequence[int] = (),
        table: bool = False,
    ) -> dict[str, Any]:
        if isinstance(band, str) or not len(band):
            raise ValueError("pass the distances seen in training as numbers, as in band=range(15, 26)")
        rows = []
        for row, (guesses, targets, distance) in enumerate(zip(predictions, references, distances, strict=True)):
            if len(guesses) != len(targets):
                raise ValueError(f"row {row} has {len(guesses)} predictions for {len(targets)} references")
            scored = [place for place, target in enumerate(targets) if target != IGNORED]
            if not scored or scored[-1] - scored[0] + 1 != len(scored):
                raise ValueError(f"row {row} must score exactly one answer, as the validation and test splits do")
            scores = {name: column[0] for name, column in score_answers([guesses], [targets]).items()}
            rows.append({"distance": distance, "context_id": row, **scores})

        items = pd.DataFrame(rows)
        per_distance, overall = tabulate(items), totals(items)
        curve = {row["distance"]: row["exact_match"] for row in per_distance}
        result = {key: overall[key] for key in ("exact_match", "token_accuracy")}
        result |= {key: value for key, value in summarize(curve, band).items() if not pd.isna(value)}
        result |= {f"exact_match_at_{distance}": score for distance, score in curve.items()}
        if table:
            result["per_distance"] = [
                {"distance": row["distance"], "in_band": row["distance"] in band}
                | {key: value for key, value in row.items() if key != "logprob"}
                for row in per_distance
            ]
        return result
