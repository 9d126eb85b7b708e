"""`--json`, the gate's three outcomes, `summary.md`, and the width of a terminal's output."""

import json
import re
import shlex
import shutil
from pathlib import Path

import pytest
from language import save_language_model
from ruamel.yaml import YAML
from scripted_server import completion, recalling
from support import ROOT, api

GUIDE = (ROOT / "docs/guides/ci.md").read_text("utf-8")
NAME = "some-lab/Long-Model-7B"
SERVERS = {
    "pass": lambda distance, length: 1,
    "regressed": lambda distance, length: float(distance < 300),
    "inconclusive": lambda distance, length: 0.88,
}


@pytest.fixture(scope="module")
def llm(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("llm") / "llm", "llama")


def documented_keys():
    rows = re.findall(r"^\| (`.+?`) \|", GUIDE.partition("## The JSON object")[2], re.MULTILINE)
    return set(re.findall(r"`(\w+)`", " ".join(rows)))


def test_the_guides_job_has_each_outcome(distgen, llm):
    chance = [SERVERS["pass"]]
    with api(lambda path, request: completion(request["prompt"], chance[0])) as (url, _):

        def run(line):
            line = line.replace("$MODEL", f"served --tokenizer {llm}").replace("$ENDPOINT", url)
            words, _, file = line.replace("--context-length 4096", "--context-length 768").partition(" > ")
            status, output, errors = distgen(*shlex.split(words.replace("256,1024,3584", "64,256,512"))[1:])
            assert status in (0, 1), errors
            if file:
                Path(file).write_text(output)
            return status

        making, keeping = re.search(r"```sh\n(.*?)```", GUIDE, re.DOTALL)[1].splitlines()
        assert run(making) == 0
        kept = shlex.split(keeping)[2:]
        for path in Path(kept[0]).parent.iterdir():
            if str(path) not in kept:
                path.unlink()
        assert sum(Path(file).stat().st_size for file in kept) < 150_000

        (job,) = YAML(typ="safe").load(re.search(r"```yml\n(.*?)```", GUIDE, re.DOTALL)[1])["jobs"].values()
        lines = [line for step in job["steps"] for line in step.get("run", "").splitlines()]
        (summary,) = (line.split()[1] for line in lines if "GITHUB_STEP_SUMMARY" in line)
        for outcome, chance[0] in SERVERS.items():
            shutil.rmtree("results", ignore_errors=True)
            statuses = [run(line) for line in lines if line.startswith("distgen ")]
            found = json.loads(Path("gate.json").read_text())
            assert (statuses, found["gate"]) == ([0, int(outcome != "pass")], outcome)
            assert f"- **Gate**: {outcome}" in Path(summary).read_text()
            if outcome == "regressed":
                assert [(each["distance"], each["outcome"]) for each in found["failed_points"]] == [(512, outcome)]
            assert found.keys() <= documented_keys()


@pytest.mark.parametrize(
    ("words", "own"),
    [
        (
            ["probe", "--examples", 2, "--variant", "repeat=query", "--max-drop", 0.1, "--fail-under", 0.9],
            "differences",
        ),
        (["locate", "--examples", 8], "edge_low"),
        (["explain", "--examples", 2], "cause"),
        (["probe", "--examples", 2, "--dry-run"], "prompt_tokens"),
        (["tune", "train.steps=1", "eval.examples=1", "eval.distances=64", "task.probe=key_value"], "plain_loss"),
    ],
    ids=lambda each: each if isinstance(each, str) else each[0],
)
def test_json_is_one_documented_object(words, own, distgen, llm):
    status, output, _ = distgen(words[0], llm, *words[1:], "--context-length", 384, "--json", wrapped=True)
    found = json.loads(output, parse_constant=pytest.fail)
    assert own in found
    assert found.keys() <= documented_keys()
    assert status == int(found.get("failed", False))


@pytest.mark.parametrize(("chance", "outcome"), [(1, "pass"), (0.8, "inconclusive"), (0.2, "regressed")])
def test_fail_under_has_the_three_outcomes(chance, outcome, distgen, llm):
    with recalling(lambda distance, length: chance) as (url, _):
        flags = ["--endpoint", url, "--tokenizer", llm, "--context-length", 256, "--distances", 64, "--examples", 24]
        status, output, _ = distgen("probe", "served", *flags, "--fail-under", 0.96, "--json")
    assert (status, json.loads(output)["gate"]) == (int(outcome != "pass"), outcome)


def test_an_incomplete_probe_passes_no_gate(distgen, llm):
    with api(lambda path, request: (500, {})) as (url, _):
        flags = ["--endpoint", url, "--tokenizer", llm, "--examples", 2, "--retries", 0]
        status, output, _ = distgen("probe", "served", *flags, "--fail-under", 0, "--json")
    assert (status, json.loads(output)["gate"]) == (1, "inconclusive")


def test_the_terminal_fits_100_columns_and_names_a_model_once(distgen, llm):
    with recalling(SERVERS["regressed"]) as (url, _):
        flags = [NAME, "--endpoint", url, "--tokenizer", llm, "--context-length", 600, "--examples", 8]
        commands = [
            ["probe", *flags, "--out", "a"],
            ["probe", *flags, "--variant", "repeat=query", "--max-drop", 0.1, "--out", "b"],
            ["locate", *flags, "--out", "c"],
            ["probe", "other-lab/Model-1B", *flags, "--out", "d"],
        ]
        for words in commands:
            _, output, progress = distgen(*words, wrapped=True)
            assert max(map(len, (output + progress).splitlines())) <= 100, output
            assert output.count(NAME) == 1, output
    output = distgen("compare", "a", "d:other-lab/Model-1B", "--max-drop", 0.1, "--out", "e", wrapped=True)[1]
    assert (max(map(len, output.splitlines())) <= 100, output.count(NAME)) == (True, 1)


def test_a_summary_keeps_a_name_as_text(distgen, llm):
    with recalling(SERVERS["pass"]) as (url, _):
        flags = ["--endpoint", url, "--tokenizer", llm, "--distances", 64, "--examples", 2, "--out", "out"]
        distgen("probe", "<img src=x>[a](b)|", *flags)
    summary = Path("out/summary.md").read_text()
    assert r"## &lt;img src=x&gt;\[a\](b)\|" in summary
    assert "<img" not in summary
