import os
import shutil
import zipfile

from language import save_language_model
from support import ROOT, python

from eval_harness import load_results


def test_help_imports_nothing_heavy():
    done = python("-X", "importtime", "-m", "eval_harness", "--help")
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pandas", "transformers", "matplotlib", "pydantic"}


def test_list_names_every_kind_of_choice(distgen):
    status, output, _ = distgen("list")
    assert status == 0
    assert {"alibi", "skip", "selective_copy", "quickstart"} <= set(output.split())


IN_ONE_PROCESS = """
import distgen_hf, eval_harness.cli as cli
assert all(module.__file__.startswith({site!r}) for module in (distgen_hf, cli))
for words in {commands!r}:
    assert not cli.app(words.split(), standalone_mode=False), words
"""


def test_the_wheel_runs_the_main_commands_away_from_the_checkout(tmp_path):
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, ROOT)
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site := tmp_path / "site")
    save_language_model(tmp_path / "llm", "llama")
    shutil.copy(ROOT / "examples" / "my_ideas.py", tmp_path)
    commands = [
        "probe llm --context-length 256 --distances 64 --examples 2",
        "explain llm --context-length 256 --examples 2",
        "check my_ideas.py",
        "run quickstart train.steps=2 eval.examples=1 eval.distances=8 --jobs 1",
    ]
    script = IN_ONE_PROCESS.format(site=str(site), commands=commands)
    python("-c", script, cwd=tmp_path, env=os.environ | {"PYTHONPATH": str(site)})
    assert len(list(tmp_path.glob("results/*/report.html"))) == 3
    assert len(load_results(tmp_path / "results" / "quickstart").summary) == 4
