"""A plug-in counts, and travels, as whole files with the helpers beside them."""

import importlib
import json
import shutil
import sys

import pytest
import torch
from safetensors.torch import load_file
from support import ROOT, TINY, perturbed_model, random_ids, weights

from distgen_hf import ENCODINGS, DistGenForCausalLM
from distgen_hf.tasks.task import TASKS
from eval_harness import UsageError, check, evaluate_model, load_results, push, run_study

IDEA = """
import torch
import slopes
from distgen_hf import DelayTask, Encoding, register_encoding, register_task

TABLE = torch.zeros(64)
def fill(distance):
    TABLE[distance] = -slopes.STEEPNESS * distance
for distance in range(64):
    fill(distance)

@register_encoding("tabled")
class Tabled(Encoding):
    def bias(self, query, key, frame):
        return TABLE[frame.offsets.clamp(0, 63)] - frame.offsets.clamp(min=0).log1p()

@register_task("backwards")
class Backwards(DelayTask):
    def solve(self, source):
        return source[::-1]

if __name__ == "__main__":
    import eval_harness
"""
ALONE = IDEA.replace("import slopes", "").replace("slopes.STEEPNESS", "0.5")


@pytest.fixture
def train(tmp_path, monkeypatch):
    """Write a plug-in and its helper, run its study, and give the model's folder."""
    (home := tmp_path / "home").mkdir()
    monkeypatch.syspath_prepend(home)

    def run(idea=IDEA, helper="STEEPNESS = 0.5\n", **options):
        (home / "idea.py").write_text(f"{idea}\n# Each test has a plug-in of its own: {tmp_path.name}\n")
        (home / "slopes.py").write_text(helper)
        study = TINY | {"plugins": [home / "idea.py"], "sweep": {"seed": list(range(options.get("jobs", 1)))}}
        assert not run_study(study, {"model.encoding": "tabled"}, out=home / "out", progress=False, **options).failed
        return home / "out" / "runs" / "tabled_seed0" / "model"

    run.home = home
    yield run
    ENCODINGS.pop("tabled", None)
    TASKS.pop("backwards", None)


def logits_of_a_stranger(hub, folder, repos):
    hub.stranger(f"""
import torch, safetensors.torch, transformers
load = lambda repo: transformers.AutoModelForCausalLM.from_pretrained(repo, trust_remote_code=True)
logits = {{repo: load(repo)(torch.tensor({random_ids().tolist()})).logits for repo in {repos}}}
safetensors.torch.save_file(logits, "logits.safetensors")""")
    return load_file(folder / "logits.safetensors")


@pytest.mark.parametrize("idea", [IDEA, ALONE], ids=["with_a_helper", "alone"])
def test_the_code_that_is_saved_with_a_model_gives_its_logits(idea, train, tmp_path, monkeypatch):
    model = train(idea)
    expected = DistGenForCausalLM.from_pretrained(model)(random_ids()).logits
    package = shutil.copytree(model, tmp_path / "elsewhere" / tmp_path.name)
    (train.home / "slopes.py").unlink()
    monkeypatch.syspath_prepend(package.parent)
    for name in ("distgen_hf", "slopes"):
        monkeypatch.setitem(sys.modules, name, None)
    saved_class = importlib.import_module(f"{package.name}.modeling_distgen").DistGenForCausalLM
    assert torch.equal(saved_class.from_pretrained(package)(random_ids()).logits, expected)


@pytest.mark.slow
def test_a_pushed_model_gives_the_trained_logits_without_distgen(train, hub, tmp_path):
    model = train()
    push(model, "lab/tabled", run_code=True)
    found = logits_of_a_stranger(hub, tmp_path, ["lab/tabled"])["lab/tabled"]
    assert torch.equal(found, DistGenForCausalLM.from_pretrained(model)(random_ids()).logits)


@pytest.mark.parametrize(
    ("first", "edit", "file"),
    [
        (ALONE, {"idea": ALONE.replace("in range(64)", "in range(8)")}, "idea"),
        (IDEA, {"helper": "STEEPNESS = 0.25\n"}, "slopes"),
    ],
    ids=["loop", "helper"],
)
def test_an_edit_of_a_loop_or_a_helper_is_noticed(first, edit, file, train):
    out = train(first).parents[2]
    before = weights(out)
    train(**edit)
    assert weights(out / "earlier" / "1") == before != weights(out)
    earlier = out / "earlier" / "1" / "runs" / "tabled_seed0" / "model"
    with pytest.raises(UsageError, match=rf"{file}\.py has been edited since") as refusal:
        evaluate_model(earlier, {"plugins": train.home / "idea.py"}, progress=False)
    as_trained = evaluate_model(earlier, [str(refusal.value).rpartition(" ")[2]], progress=False)
    assert as_trained.results["logprob"].tolist() == pytest.approx(load_results(earlier.parents[2]).results["logprob"])


def test_a_change_in_a_file_that_the_encoding_reads_is_noticed(train):
    (number := train.home / "steepness.txt").write_text("0.5")
    model = train(helper=f"STEEPNESS = float(open({str(number)!r}).read())\n")
    before = weights(model.parents[2])
    number.write_text("0.1")
    (idea := train.home / "idea.py").write_text(idea.read_text() + "# This process runs it again.\n")
    with pytest.raises(UsageError, match="gives other logits than it did in training"):
        evaluate_model(model, {"plugins": idea}, progress=False)
    train(helper=(train.home / "slopes.py").read_text())
    assert weights(model.parents[2]) != before


def test_a_change_in_a_file_that_the_task_reads_is_noticed(train):
    (step := train.home / "step.txt").write_text("-1")
    (plugin := train.home / "task.py").write_text(ALONE.replace("::-1", f"::int(open({str(step)!r}).read())"))
    study = TINY | {"plugins": [plugin], "task": TINY["task"] | {"name": "backwards"}}
    before = weights(run_study(study, out=train.home / "out", progress=False).folder)
    step.write_text("1")
    assert weights(run_study(study, out=train.home / "out", progress=False).folder) != before


@pytest.mark.slow
@pytest.mark.parametrize(
    ("helper", "reason"),
    [
        ("STEEPNESS = float(open('HOME/steepness.txt').read())", r"it uses \S+steepness\.txt"),
        ("import sys; sys.path.append('HOME')\nfrom lab.numbers import STEEPNESS", "lab"),
        ("import os\nSTEEPNESS = float(os.environ.get('STEEPNESS', 2))", "gives other logits"),
        ("from eval_harness import Probe\nSTEEPNESS = 1", "imports Probe from eval_harness"),
    ],
)
def test_what_would_be_another_model_elsewhere_is_not_pushed(helper, reason, train, hub, monkeypatch):
    monkeypatch.setenv("STEEPNESS", "0.5")
    (train.home / "steepness.txt").write_text("0.5")
    (train.home / "lab").mkdir()
    (train.home / "lab" / "numbers.py").write_text("STEEPNESS = 0.5")
    model = train(helper=helper.replace("HOME", train.home.as_posix()))
    with pytest.raises(UsageError, match=f"cannot be pushed: .*{reason}"):
        push(model, "lab/tabled", run_code=True)
    with pytest.raises(ValueError, match=f"cannot be pushed: .*{reason}"):
        DistGenForCausalLM.from_pretrained(model).push_to_hub("lab/tabled")
    assert not hub.repos


def test_a_push_runs_no_code_and_refuses_what_may_be_another_model_elsewhere(train, tmp_path):
    model = shutil.copytree(train(), tmp_path / "downloaded" / "model")
    helper, marker = model / "plugins" / "slopes.py", tmp_path / "was run"
    helper.write_text(f"import os\nos.mkdir({str(marker)!r})\nSTEEPNESS = 0.5\n")
    assert "plugin_slopes.py" in push(model, "lab/tabled", dry_run=True).files
    assert not marker.exists()
    for code, reason in {
        "STEEPNESS = float(open('steepness.txt').read())": "line 1 of slopes.py uses `open`",
        "import os\nSTEEPNESS = float(os.environ['STEEPNESS'])": "uses `environ`",
        "import torch\nSTEEPNESS = torch.rand(())": "uses `rand`",
        "from lab.numbers import STEEPNESS": "imports lab.numbers, which is not an installed library",
    }.items():
        helper.write_text(code)
        with pytest.raises(UsageError, match=reason):
            push(model, "lab/tabled", dry_run=True)


@pytest.mark.slow
def test_the_methods_of_transformers_publish_an_imported_encoding(train, hub, tmp_path):
    (train.home / "imported_idea.py").write_text(IDEA.replace("slopes", "imported_slopes"))
    (train.home / "imported_slopes.py").write_text("STEEPNESS = 0.5\n")
    __import__("imported_idea")
    model = perturbed_model("tabled")
    model.push_to_hub("lab/pushed")
    model.save_pretrained(tmp_path / "saved", push_to_hub=True, repo_id="lab/saved")
    for found in logits_of_a_stranger(hub, tmp_path, ["lab/pushed", "lab/saved"]).values():
        assert torch.equal(found, model(random_ids()).logits)


@pytest.mark.slow
def test_workers_are_given_the_helper(train):
    assert len(weights(train(jobs=2).parents[2])) == 2


def test_a_mistake_in_a_helper_is_named_with_its_line(tmp_path):
    (tmp_path / "needy.py").write_text("import faulty\n")
    (tmp_path / "faulty.py").write_text("import math\nmath.sqrt(-1)\n")
    with pytest.raises(UsageError, match=r"faulty\.py:2: the plug-in failed to load: ValueError"):
        check(tmp_path / "needy.py")


@pytest.fixture
def stored(tmp_path, monkeypatch):
    """A study and a test that a release without helpers wrote. Its figures, card and remote code were deleted."""
    monkeypatch.chdir(shutil.copytree(ROOT / "tests" / "data" / "format3_plugins", tmp_path / "stored"))
    return tmp_path / "stored" / "study" / "runs" / "stored_decay_seed0" / "model"


def test_a_stored_study_is_not_redone_until_its_helper_is_edited(stored):
    home, scores = stored.parents[3], load_results("study").results["logprob"].tolist()
    for out in ("eval", None):
        tested = evaluate_model(stored, ["plugins=stored_idea.py", "eval.distances=0-13"], out=out, progress=False)
        assert tested.results["logprob"][[0, 3, 9]].tolist() == pytest.approx(scores, abs=1e-4)
    result = (stored.parent / "result.json").read_bytes()
    run_study("stored.yaml", out="study", progress=False)
    assert (stored.parent / "result.json").read_bytes() == result
    assert "stored_helper.py" in json.loads((home / "study" / "manifest.json").read_text())["plugins"]

    (home / "stored_helper.py").write_text("STRENGTH = 3.0\n")
    with pytest.raises(UsageError, match=r"stored_helper\.py has been edited"):
        evaluate_model(stored, {"plugins": "stored_idea.py"}, progress=False)
    run_study("stored.yaml", out="study", progress=False)
    assert (home / "study" / "earlier" / "1" / "runs" / "stored_decay_seed0" / "result.json").read_bytes() == result


def test_a_stored_model_is_pushed_once_its_helper_is_beside_it(stored, hub):
    with pytest.raises(UsageError, match=r"stored_helper.* was taken from \S+plugins"):
        push(stored, "lab/stored")
    shutil.copy("stored_helper.py", stored / "plugins")
    assert "plugin_stored_helper.py" in push(stored, "lab/stored").files
