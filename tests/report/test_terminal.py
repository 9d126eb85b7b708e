"""The tables that a command prints fit the terminal."""

from eval_harness.cli import output
from eval_harness.terminal import WIDTH


def test_a_wide_table_is_split_into_parts_that_each_name_the_rows(capsys):
    scores = {f"score {number}": "0.50 (0.25-0.75)" for number in range(9)}
    rows = [{"model": model, "probe": probe, "unused": ""} | scores for model in "ab" for probe in ("code", "two_hop")]
    output._print_table(rows)
    lines = [line.split() for line in capsys.readouterr().out.splitlines() if line.strip()]
    assert all(len(" ".join(line)) <= WIDTH for line in lines)
    assert [line[:2] for line in lines] == [["model", "probe"], *([row["model"], row["probe"]] for row in rows)] * 3
    assert sum(line.count("(0.25-0.75)") for line in lines) == len(rows) * len(scores)
    assert "unused" not in lines[0]
