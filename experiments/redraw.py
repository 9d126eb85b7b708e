"""Make each experiment's figure, and the tables on its page, again from the files in its folder."""

import io
import re
import sys
from collections.abc import Callable, Sequence
from pathlib import Path

import findings
import pandas as pd
from findings import HERE, read
from matplotlib.figure import Figure

from eval_harness import load_results
from eval_harness.report.plot import SHARE, Line, Panel, Shade, plot, range_line

TABLE = re.compile(r"(<!-- table: (\w+) -->\n\n)(?:\|.*\n)*\n*")
_NAMES = ("variant", "task", "probe")  # columns whose cells are code
DISTANCE, EXACT_MATCH = "distance (tokens)", "exact match"
HEADLINE = ("rope", "alibi", "t5", "hard_alibi")
BAND = Shade("trained distances", [(5, 10)])


def as_markdown(table: pd.DataFrame) -> str:
    table = table.astype(str)
    for column in table.columns.intersection(_NAMES):
        table[column] = table[column].map(lambda name: name if " " in name else f"`{name}`")
    lines = [table.columns, ["---"] * table.shape[1], *table.to_numpy()]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def with_tables(page: str) -> str:
    filled = TABLE.sub(lambda found: found[1] + as_markdown(getattr(findings, found[2])()) + "\n", page)
    return filled.rstrip() + "\n"


def of_report(folder: str, name: str = "distance", lines: tuple[str, ...] = ()) -> Callable[[], bytes]:
    def draw() -> bytes:
        results = load_results(HERE / folder)
        pictures = (results.with_lines(lines) if lines else results).figures()
        return next(picture.image for picture in pictures if picture.name == name)

    return draw


def over_seeds(title: str, rows: pd.DataFrame, score: str = "exact_match") -> Panel:
    variants = rows.groupby("variant", sort=False)
    return Panel(title, [range_line(name, own.groupby("distance")[score]) for name, own in variants])


def leaderboard() -> bytes:
    rows = findings.selected(findings.LEADERBOARD, "results").query("task == 'keyed_copy'")
    panel = over_seeds("The latest value of a key, in a context of 64 tokens", only(rows, HEADLINE))
    panel.shades.append(BAND)
    return plot([panel], DISTANCE, EXACT_MATCH, limits=SHARE)


def changes_at_test() -> bytes:
    tasks = read("test-time/results.csv").groupby("task")
    panels = [over_seeds(task, only(rows, findings.best_changes(task))) for task, rows in tasks]
    for panel in panels:
        panel.shades.append(BAND)
    return plot(panels, DISTANCE, EXACT_MATCH, limits=SHARE, share_x=False)


def only(rows: pd.DataFrame, variants: Sequence[str]) -> pd.DataFrame:
    """Keep these variants, in this order."""
    return pd.concat([rows[rows["variant"] == name] for name in variants])


def latest_value() -> bytes:
    rows = only(read("latest-value/cure-latest/results.csv"), findings.PARTS_OF_LATEST).query("distance > 0")
    return plot([over_seeds("In a context of 4,128 tokens", rows)], DISTANCE, EXACT_MATCH, limits=SHARE, log_x=True)


def language() -> bytes:
    contexts = read("language/language/results.csv").query("distance != 36").groupby("context_length")
    panels = [over_seeds(f"In a context of {length:,}", rows) for length, rows in contexts]
    return plot(panels, DISTANCE, EXACT_MATCH, limits=SHARE, share_x=False, log_x=True)


def length() -> bytes:
    tasks = read("length/length-all/results.csv").groupby("task", sort=False)
    panels = [
        Panel(
            task,
            [range_line(name, own.groupby("length")["token_accuracy"]) for name, own in rows.groupby("variant")],
            shades=[Shade("trained lengths", [(1, 8)])],
        )
        for task, rows in tasks
    ]
    return plot(panels, "length", "token accuracy", limits=SHARE, columns=3)


def explain() -> bytes:
    rows = read("explain/results.csv")
    ends = {"alone": ["alone_long", "alone_far"], "among seven decoys": ["long", "far"]}
    panels = []
    for model, own in rows.groupby("model"):
        curves = {label: own[own["condition"].isin(names)].set_index("distance") for label, names in ends.items()}
        lines = [Line(label, at["exact_match"], (at["ci_low"], at["ci_high"])) for label, at in curves.items()]
        panels.append(Panel(model, lines))
    return plot(panels, DISTANCE, EXACT_MATCH, limits=SHARE, columns=3)


def serving() -> bytes:
    pairs, figure = findings.serving_pairs(), Figure((8, 4.2), dpi=150, layout="constrained")
    pairs["set-up"] = pairs["engine"] + ", " + pairs["variant"]
    pairs["change"] = pairs["exact_match_b"] - pairs["exact_match_a"]
    models = list(pairs.groupby("model"))
    for axes, (model, own) in zip(figure.subplots(1, len(models), sharey=True, squeeze=False)[0], models, strict=True):
        changes = own.pivot_table("change", "set-up", "test", sort=False)[::-1]
        axes.hlines(changes.index, changes.min(axis=1), changes.max(axis=1), color="0.8", zorder=0)
        for test, style in {"needle": "x", "look-alikes": "o"}.items():
            axes.plot(changes[test], changes.index, style, label=test)
        axes.axvline(0, color="0.4", linewidth=0.8)
        axes.set(title=model, xlim=(-1.05, 0.15), xlabel="change in exact match")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False)
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()


def real_text() -> bytes:
    rows, panels = read("real-text/results.csv").replace({"variant": {"base": "generated prose"}}), []
    for model, own in rows.set_index("distance").groupby("model"):
        curves = own.groupby("variant", sort=False)
        lines = [Line(name, at["exact_match"], (at["ci_low"], at["ci_high"])) for name, at in curves]
        panels.append(Panel(model.rpartition("/")[2], lines))
    return plot(panels, DISTANCE, EXACT_MATCH, limits=SHARE)


def agents() -> bytes:
    items, panels = read("agents/items.csv").query("control == 0").replace({"variant": {"base": "whole"}}), []
    for (model, probe), own in items.groupby(["model", "probe"], sort=False):
        curves = own.groupby("variant", sort=False)
        lines = [Line(name, rows.groupby("distance")["exact_match"].mean()) for name, rows in curves]
        panels.append(Panel(f"{model.rpartition('/')[2]}, {probe}", lines))
    return plot(panels, DISTANCE, EXACT_MATCH, limits=SHARE, columns=2)


def tune() -> bytes:
    rows, panels = read("tune/compare.csv").query("context_length == 1024 and distance.notna()"), []
    for (probe, model), own in rows.set_index("distance").groupby(["probe", "model"]):
        lines = [Line("before", own["a_score"]), Line("after", own["b_score"])]
        panels.append(Panel(f"{model.rpartition('/')[2]}, {probe}", lines))
    return plot(panels, DISTANCE, EXACT_MATCH, limits=SHARE, columns=3)


def repair_text() -> bytes:
    scores = read("repair-text/items.csv").groupby(["variant", "seed"])["exact_match"].mean().reset_index()
    figure = Figure((5, 2.4), dpi=150, layout="constrained")
    axes = figure.subplots()
    axes.scatter(scores["exact_match"], scores["variant"], alpha=0.6)
    axes.set(xlim=(0, 1), ylim=(-0.5, 2.5), xlabel=f"{EXACT_MATCH} among speeches, with a dot for each seed")
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()


def repair_code() -> bytes:
    rows, figure = read("repair-code/summary.csv")[::-1], Figure((6, 3), dpi=150, layout="constrained")
    axes, errors = figure.subplots(), (rows["mean"] - rows["ci_low"], rows["ci_high"] - rows["mean"])
    axes.errorbar(rows["mean"], rows["variant"] + ", seed " + rows["seed"].astype(str), xerr=errors, fmt="o")
    axes.set(xlim=(0, 1), xlabel="exact match, with its 95% interval")
    figure.savefig(image := io.BytesIO(), format="png")
    return image.getvalue()


FIGURES = {
    "leaderboard": leaderboard,
    "test-time": changes_at_test,
    "latest-value": latest_value,
    "language": language,
    "paper": of_report("paper/paper-encodings-cpu", "first_token"),
    "length": length,
    "serving": serving,
    "real-text": real_text,
    "explain": explain,
    "tune": tune,
    "repair": of_report("repair/repair"),
    "repair-code": repair_code,
    "repair-text": repair_text,
    "agents": agents,
}


def redraw(folder: Path) -> None:
    page = folder / "README.md"
    page.write_text(with_tables(page.read_text("utf-8")), "utf-8")
    (folder / "figure.png").write_bytes(FIGURES[folder.name]())


if __name__ == "__main__":
    for name in sys.argv[1:] or FIGURES:
        redraw(HERE / name)
