"""Each experiment's tables, worked out from the files in its folder. A page shows one under `<!-- table: NAME -->`."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from eval_harness import load_results
from eval_harness.analysis.comparison import difference, level
from eval_harness.analysis.intervals import difference_interval, mean_interval
from eval_harness.report.numbers import with_bounds

HERE = Path(__file__).parent
LEADERBOARD = HERE.parent / "configs" / "leaderboard"
PARTS_OF_LATEST = ("cure", "no-discount", "no-warm-up", "no-noise")


def read(name: str) -> pd.DataFrame:
    return pd.read_csv(HERE / name)


def each(scores: pd.Series) -> str:
    """Spell the seeds' scores, or the one that all of them have."""
    spelt = [f"{score:.2f}" for score in scores]
    return spelt[0] if len(set(spelt)) == 1 else ", ".join(spelt)


def by_seed(rows: pd.DataFrame, keys: Sequence[str], **columns: tuple[str, str]) -> pd.DataFrame:
    """Give a row for each value of the keys. A column is a score and how to sum it up within a seed."""
    seeds = rows.groupby([*keys, "seed"], sort=False).agg(**columns).sort_index(level="seed", sort_remaining=False)
    groups = seeds.groupby(list(keys), sort=False)
    table = groups.agg(each).rename(columns=lambda name: name.replace("_", " "))
    return groups.size().to_frame("seeds").join(table).reset_index()


def by_distance(rows: pd.DataFrame, keys: Sequence[str], score: str = "exact_match") -> pd.DataFrame:
    spread = rows.assign(**{f"at_{at:,}": rows[score].where(rows["distance"] == at) for at in rows["distance"]})
    return by_seed(spread, keys, **{name: (name, "min") for name in spread if name.startswith("at_")})


def grid(folder: str | Path, title: str) -> pd.DataFrame:
    """Give one of the tables of a folder's report."""
    return next(pd.DataFrame(each.rows) for each in load_results(HERE / folder).content().grids if each.title == title)


def interval(rows: pd.DataFrame, *columns: str) -> pd.Series:
    return rows[list(columns)].apply(lambda row: "{:+.2f} ({:+.2f} to {:+.2f})".format(*row), axis=1)


def latest_value() -> pd.DataFrame:
    rows = pd.concat([read("latest-value/cure-latest/results.csv"), read("latest-value/long.csv")])
    return by_distance(rows[rows["variant"].isin(PARTS_OF_LATEST)].query("distance != 50"), ["variant"]).replace(
        "nan", ""
    )


def language_loss() -> pd.DataFrame:
    rows = read("language/language/summary.csv").query("context_length == 16384")
    table = by_seed(rows, ["variant"], held_out_loss=("loss", "mean"), on_validation_rows=("validation", "mean"))
    means, rises = (rows.groupby("variant", sort=False)[column] for column in ("loss", "loss_rise"))
    table.insert(3, "against the best", (means.mean() / means.mean().min() - 1).map("{:+.1%}".format).to_numpy())
    table.insert(4, "rise at 16,384", rises.agg(lambda own: ", ".join(f"{rise:+.3f}" for rise in own)).to_numpy())
    return table.rename(
        columns={"held out loss": "held-out loss", "on validation rows": "recall in rows like training's"}
    )


def language_trained_length() -> pd.DataFrame:
    rows = read("language/language/results.csv").query(
        "context_length == 96 and distance in [2, 10, 15, 20, 25, 30, 42]"
    )
    return by_distance(rows, ["variant"]).drop(columns="seeds")


def language_long() -> pd.DataFrame:
    rows = read("language/language/results.csv").query("context_length == 16384")
    return by_distance(rows, ["variant"]).drop(columns="seeds")


def leaderboard(task: str) -> pd.DataFrame:
    board = grid(LEADERBOARD, "Leaderboard")
    board = board[board["task"].str.startswith(task)]
    shown = ["rank", "variant", "outside", "against the baseline", "behind ranks", "in band", "seeds that learned"]
    others = load_results(LEADERBOARD).summary.query("task == @task and not selected").groupby("variant")["out_of_band"]
    board = board[shown].assign(**{"other rate": board["variant"].map(others.mean().map("{:.2f}".format))})
    return board.rename(columns={"against the baseline": "minus rope"})


def leaderboard_copy() -> pd.DataFrame:
    return leaderboard("full_copy")


def leaderboard_keyed() -> pd.DataFrame:
    return leaderboard("keyed_copy")


def selected(folder: Path, table: str = "summary") -> pd.DataFrame:
    """Give a table's rows of the runs whose learning rate was chosen."""
    results = load_results(folder)
    rows = getattr(results, table)
    return rows[rows["run"].isin(results.summary.query("selected")["run"])]


def crossed_runs() -> pd.DataFrame:
    """Give the runs of local-layers, and those of the leaderboard with the same encodings and neither change."""
    changed = selected(HERE / "leaderboard/local-layers")
    parts = changed["variant"].str.partition("+")
    changed = changed.assign(last=parts[0], change=parts[2])
    plain = selected(LEADERBOARD).query("task == 'keyed_copy' and variant in @changed['last']")
    return pd.concat([changed, plain.assign(last=plain["variant"], change="neither")])


def crossed() -> pd.DataFrame:
    def cell(runs: pd.DataFrame) -> str:
        outside = runs["out_of_band"]
        return (
            f"{outside.mean():.2f} ({outside.min():.2f} to {outside.max():.2f})" + "\\*" * (~runs["learned_band"]).sum()
        )

    cells = crossed_runs().groupby(["last", "change"], sort=False).apply(cell).unstack(sort=False)
    return cells[["neither", "local", "noise", "local+noise"]].rename_axis(index="variant", columns=None).reset_index()


def crossed_gains() -> pd.DataFrame:
    """Give what each change gains over the same encoding with neither, and Welch's interval for all of them at once."""
    scores = crossed_runs().set_index("seed").groupby(["last", "change"], sort=False)["out_of_band"]
    changed = [key for key in scores.groups if key[1] != "neither"]
    cells = {}
    for last, change in changed:
        before, after = scores.get_group((last, "neither")), scores.get_group((last, change))
        cells[last, change] = gain(
            after.mean() - before.mean(), *difference_interval(before, after, comparisons=len(changed))
        )
    table = (
        pd.Series(cells).unstack().loc[list(dict.fromkeys(crossed_runs()["last"])), ["local", "noise", "local+noise"]]
    )
    return table.reset_index(names="variant")


def gain(value: float, low: float, high: float) -> str:
    """A detectable one is bold."""
    words = with_bounds(value, max(low, -1), min(high, 1), "+")
    return words if low <= 0 <= high else f"**{words}**"


def scores_under_changes(task: str) -> dict[str, pd.DataFrame]:
    """Give each seed's mean score under each change, for three stretches of distances and for the farthest alone."""
    rows = read("test-time/results.csv").query("task == @task")
    distance = rows["distance"]
    stretches = {"nearer": distance < 5, "in band": distance.between(5, 10), "farther": distance > 10}
    stretches["farthest"] = distance == distance.max()
    return {
        name: rows[own].pivot_table("exact_match", "seed", "variant", sort=False) for name, own in stretches.items()
    }


def changes_at_test(task: str) -> pd.DataFrame:
    """Pair each change with the same seed's unchanged model. The intervals hold for all changes and both tasks."""
    scores = scores_under_changes(task)
    table = pd.DataFrame({name: own.mean().map("{:.2f}".format) for name, own in scores.items()})
    gains = scores["farther"].drop(columns="rope").sub(scores["farther"]["rope"], axis=0)
    table["gain farther"] = pd.Series(
        {name: gain(own.mean(), *mean_interval(own, comparisons=2 * gains.shape[1])) for name, own in gains.items()}
    )
    names = {name: "unchanged" if name == "rope" else name.removeprefix("rope with ") for name in table.index}
    return table.fillna("").rename(index=names).reset_index(names="change")


def best_changes(task: str) -> list[str]:
    """Name the unchanged model, and the two changes that score highest beyond the band."""
    return ["rope", *scores_under_changes(task)["farther"].drop(columns="rope").mean().nlargest(2).index]


def changes_copy() -> pd.DataFrame:
    return changes_at_test("full_copy")


def changes_keyed() -> pd.DataFrame:
    return changes_at_test("keyed_copy")


def paper() -> pd.DataFrame:
    rows = pd.concat([read(f"paper/paper-{study}-cpu/summary.csv") for study in ("encodings", "none")])
    scores = {"in_band": "in_band", "outside": "out_of_band", "first_token_in_band": "first_token_in_band"}
    scores["first_token_outside"] = "first_token_out_of_band"
    return by_seed(rows, ["task", "variant"], **{name: (column, "mean") for name, column in scores.items()})


def paper_bands() -> pd.DataFrame:
    rows = read("paper/paper-diversity-cpu/summary.csv").sort_values("variant", kind="stable")
    columns = {"in_band": "in_band", "summed_above_band": "summed_above_band", "P": "p_ratio"}
    means = {name: (column, "mean") for name, column in columns.items()}
    return by_seed(rows, ["variant", "band"], **means).drop(columns="seeds")


def paper_transfer() -> pd.DataFrame:
    rows = read("paper/paper-transfer-cpu/summary.csv").set_index("variant")
    table = pd.DataFrame(index=rows.index.unique())
    for encoding, own in rows.groupby("encoding"):
        table[f"{encoding} in band"], table[f"{encoding} outside"] = own["in_band"], own["out_of_band"]
    return table.map("{:.2f}".format).reset_index()


def length() -> pd.DataFrame:
    """Give a row for each task, and a last one for each seed's mean over the tasks."""
    runs = read("length/length-all/summary.csv")
    means = runs.groupby(["variant", "seed"])[["blind_score", "in_band", "score"]].mean().reset_index()
    runs = pd.concat([runs, means.assign(task="mean of all")])
    table = runs.groupby("task", sort=False)["blind_score"].mean().map("{:.2f}".format).to_frame("input blind")
    for name, own in {"sequential": "sinusoidal", "randomized": "sinusoidal+randomized"}.items():
        tasks = runs[runs["variant"] == own].groupby("task", sort=False)
        table[f"{name}, in band"] = tasks["in_band"].mean().map("{:.2f}".format)
        table[f"{name}, unseen"] = tasks["score"].agg(each)
    return table.reset_index()


def order() -> pd.DataFrame:
    rows = read("length/order/summary.csv")
    return by_seed(rows, ["variant"], in_band=("in_band", "mean"), outside=("out_of_band", "mean"))


def explain() -> pd.DataFrame:
    losses = read("explain/explain.csv")
    stars = losses["ci_low"].gt(0).map({True: "**", False: ""})
    spelt = losses.assign(loss=stars + losses["loss"].round(2).add(0).map("{:.2f}".format) + stars)
    table = spelt.pivot(index="model", columns="cause", values="loss")[losses["cause"].unique()]
    scores = read("explain/results.csv").pivot_table("exact_match", "model", "condition")[["far", "alone_far"]]
    table = table.join(scores.map("{:.2f}".format)).reset_index()
    return table.rename(columns={"far": "far score", "alone_far": "far and alone"})


def heads() -> pd.DataFrame:
    rows = read("explain/ablation.csv")
    groups = rows.groupby(rows["switched_off"].str.extract(r"([a-z]+)")[0], sort=False)["exact_match"]
    return groups.agg(each).rename("exact match").rename_axis("heads switched off").reset_index()


def serving_pairs() -> pd.DataFrame:
    """Give every answer under a set-up, beside the same row's without it."""
    items = read("serving/items.csv")
    items = items.assign(context_id=items["example"])
    same_row = ["model", "engine", "test", "distance", "example"]
    base, changed = items[items["variant"] == "base"], items[items["variant"] != "base"]
    return changed.merge(base.drop(columns="variant"), on=same_row, suffixes=("_b", "_a"))


def rows_to_detect(pairs: pd.DataFrame) -> int | None:
    """Give the fewest rows, in whole blocks of examples, from which on the loss is detectable."""
    rows = None
    for examples in range(pairs["example"].nunique(), 0, -8):
        first = pairs[pairs["example"] < examples]
        if difference(first)["ci_high"] >= 0:
            break
        rows = len(first)
    return rows


def serving_of(model: str) -> pd.DataFrame:
    pairs, table = serving_pairs().query(f"model == '{model}'"), []
    for engine, of_engine in pairs.groupby("engine"):
        scores = of_engine.groupby("test")["exact_match_a"].mean().map("{:.2f}".format)
        table.append({"engine": engine, "set-up": "unchanged", **scores})
        for variant, own in of_engine.groupby("variant", sort=False):
            row = {"engine": engine, "set-up": variant}
            for test, rows in own.groupby("test"):
                score, needed = f"{rows['exact_match_b'].mean():.2f}", rows_to_detect(rows)
                row[test] = f"**{score}**, in {needed} rows" if needed else score
            table.append(row)
    return pd.DataFrame(table)


def serving_small() -> pd.DataFrame:
    return serving_of("SmolLM2-135M-Instruct")


def serving_large() -> pd.DataFrame:
    return serving_of("SmolLM2-360M-Instruct")


def real_text() -> pd.DataFrame:
    rows = read("real-text/compare.csv").query("distance.isna()")
    table = pd.DataFrame({"model": rows["model"].str.rpartition("/")[2], "text": rows["variant"]})
    table["among prose"], table["among the text"] = (rows[f"{side}_score"].map("{:.2f}".format) for side in "ab")
    table["difference"] = interval(rows, "difference", "ci_low", "ci_high")
    table["change in far minus near"] = interval(rows, "slope_change", "slope_low", "slope_high")
    return table.assign(**{"rows lost": rows["lost"], "rows gained": rows["gained"]})


def agents() -> pd.DataFrame:
    items, keys = read("agents/items.csv").query("control == 0"), ["model", "probe", "distance"]
    items["model"] = items["model"].str.rpartition("/")[2]
    turns = items.groupby(keys, sort=False)["turns_between"].agg(
        lambda own: "-".join(map(str, sorted({*own.astype(int)})))
    )
    scores = items.pivot_table("exact_match", keys, "variant").map("{:.2f}".format).rename(columns={"base": "whole"})
    return turns.to_frame("turns between").join(scores).reset_index().astype({"distance": int})


def tune() -> pd.DataFrame:
    rows = read("tune/compare.csv").query("distance.isna()").sort_values(["model", "context_length"], kind="stable")
    table = pd.DataFrame({"model": rows["model"].str.rpartition("/")[2], "context": rows["context_length"]})
    table["probe"] = rows["probe"]
    table["before"], table["after"] = (rows[f"{side}_score"].map("{:.2f}".format) for side in "ab")
    table["difference"] = interval(rows, "difference", "ci_low", "ci_high")
    table["change in far minus near"] = interval(rows, "slope_change", "slope_low", "slope_high")
    return table.assign(
        **{"loss on plain text": (rows["plain_after"] / rows["plain_before"] - 1).map("{:+.1%}".format)}
    )


def repair_text() -> pd.DataFrame:
    """Each seed of a trained variant is paired with the same seed of the control, and with the model as it is."""
    items = read("repair-text/items.csv").assign(context_id=lambda rows: rows["example"])
    table = by_seed(items, ["variant"], exact_match=("exact_match", "mean"), plain_loss=("plain_loss", "mean"))
    sides = {name: own.assign(trained=own["seed"]) for name, own in items.groupby("variant")}
    sides["base"] = sides["base"].drop(columns=["seed", "trained"])
    for baseline, variants in {"base": ["tuned", "control"], "control": ["tuned"]}.items():
        same_row = ["example", *(["seed"] if baseline == "control" else [])]
        gains = {}
        for name in variants:
            pairs = sides[baseline].merge(sides[name], on=same_row, suffixes=("_a", "_b"))
            gains[name] = level(pairs.rename(columns={"trained": "trained_b"}))
        spelt = interval(pd.DataFrame(gains).T, "difference", "ci_low", "ci_high")
        table[f"minus {baseline}"] = table["variant"].map(spelt)
    return table.fillna("")


def repair_text_losses() -> pd.DataFrame:
    losses = read("repair-text/explain.csv")
    return losses[["cause"]].assign(loss=interval(losses, "loss", "ci_low", "ci_high"))


def repair() -> pd.DataFrame:
    rows = read("repair/repair/summary.csv")
    rows = rows.assign(**{probe: rows["mean"].where(rows["task"] == probe) for probe in ("key_value", "code")})
    return by_seed(rows, ["variant"], **{name: (name, "mean") for name in ("key_value", "code", "plain_loss")})


def repair_code() -> pd.DataFrame:
    table = by_seed(read("repair-code/summary.csv"), ["variant"], exact_match=("mean", "mean"))
    for baseline, rows in read("repair-code/compare.csv").set_index("b").groupby("a"):
        table[f"minus {baseline}"] = table["variant"].map(interval(rows, "difference", "ci_low", "ci_high"))
    return table.fillna("")
