"""What a user wrote is what runs, or else it is refused with the reason."""

import pytest
from support import TINY, weights, write_study

from eval_harness import UsageError, export_dataset, run_study
from eval_harness.studies.plan import load_study

MIXED_IN = """
from distgen_hf import DelayTask, register_task

@register_task("mixed_in")
class MixedIn(DelayTask):
    def solve(self, source):
        return source[::-1]
"""


def test_variants_keep_their_spelling(tmp_path):
    path = write_study(tmp_path)
    path.write_text(path.read_text() + "variants: {1.10: {}, 1.1: {}, 007: {}, 7: {}, true: {}, 1e3: {}}\n")
    names = ["1.10", "1.1", "007", "7", "true", "1e3"]
    assert [run.variant for run in load_study(path).runs] == names
    stored = run_study(path, out=tmp_path / "out", shard="9/10", progress=False)
    assert stored.summary["variant"].tolist() == names
    assert [run.variant for run in load_study(tmp_path / "out").runs] == names


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ('variants={"a": {}, "a ": {seed: 1}}', "two variants are called 'a'"),
        ("eval.distances=1,000", "the comma in 1,000 would make it two numbers. Write 1000"),
        ("eval.distances=[5, 1,024]", "the comma in 1,024 would make it two numbers. Write 1024"),
        ("sweep.train.steps=[500,1,000]", "the comma in 1,000"),
    ],
)
def test_what_would_be_misread(override, expected):
    with pytest.raises(UsageError, match=expected):
        load_study(TINY, [override])


def test_an_edited_plugin_is_noticed_wherever_it_is_used(tmp_path):
    (plugin := tmp_path / "mixed_in.py").write_text(MIXED_IN)
    study = TINY | {"plugins": [plugin]}
    export_dataset(study, {"task.name": "mixed_in"}, out=tmp_path / "data", progress=False)
    before = weights(run_study(study, {"train.mix.mixed_in": 5}, out=tmp_path / "out", progress=False).folder)
    plugin.write_text(MIXED_IN.replace("source[::-1]", "sorted(source)"))
    with pytest.raises(UsageError, match=r"another version of the plug-in mixed_in\.py"):
        export_dataset(study, {"task.name": "mixed_in"}, out=tmp_path / "data", progress=False)
    run_study(study, {"train.mix.mixed_in": 5}, out=tmp_path / "out", progress=False)
    assert weights(tmp_path / "out" / "earlier" / "1") == before != weights(tmp_path / "out")
