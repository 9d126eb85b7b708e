"""Draw the README's figure from the tables in docs/measured."""

from pathlib import Path

from eval_harness import load_results
from eval_harness.report.curves import band_shade, score_lines
from eval_harness.report.plot import SHARE, Line, Panel, plot
from eval_harness.report.series import gather_series

DOCS = Path(__file__).parents[1] / "docs"


def tuned() -> Panel:
    panel = Panel("SmolLM2-135M, in a context of 1,024")
    for label, name in {"as it is": "before", "tuned": "after"}.items():
        results = load_results(DOCS / "measured" / "tune" / name).results
        curve = results[results["probe"] == "key_value"].set_index("distance")
        panel.lines.append(Line(label, curve["exact_match"], (curve["ci_low"], curve["ci_high"])))
    return panel


def trained() -> Panel:
    series = gather_series([load_results(DOCS / "measured" / "quickstart")])
    chosen = [each for each in series if each.name in ("rope", "rope+skip")]
    lines = [line for each in chosen for line in score_lines(each, "exact_match")]
    return Panel("Small models, trained at distances 6 to 12", lines, shades=[band_shade(chosen[0])])


if __name__ == "__main__":
    png = plot([tuned(), trained()], "distance (tokens)", "exact match", limits=SHARE, share_x=False)
    (DOCS / "figures" / "readme.png").write_bytes(png)
