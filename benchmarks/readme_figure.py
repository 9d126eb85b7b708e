"""Draw the README's figure from the tables in docs/measured."""

from dataclasses import replace
from pathlib import Path

from eval_harness import load_results
from eval_harness.report.curves import band_shade, score_lines
from eval_harness.report.plot import SHARE, Panel, plot
from eval_harness.report.series import gather_series

DOCS = Path(__file__).parents[1] / "docs"


def panel(title: str, study: str, task: str, labels: dict[str, str]) -> Panel:
    """`labels` are the variants to draw, and what to call each."""
    series = gather_series([load_results(DOCS / "measured" / study)])
    chosen = [each for each in series if each.task == task and each.name in labels]
    lines = [replace(line, label=labels[each.name]) for each in chosen for line in score_lines(each, "exact_match")]
    return Panel(title, lines, shades=[band_shade(chosen[0])])


def main() -> None:
    encodings = {name: name for name in ("rope", "alibi", "forgetting")}
    panels = [
        panel("SmolLM2-135M, on an unseen wording", "repair", "code", {"base": "as it is", "decoys": "tuned"}),
        panel("Small models, trained at distances 15 to 25", "encodings", "full_copy", encodings),
    ]
    (DOCS / "figures" / "readme.png").write_bytes(
        plot(panels, "distance (tokens)", "exact match", limits=SHARE, share_x=False)
    )


if __name__ == "__main__":
    main()
