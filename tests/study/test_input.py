"""Bad studies get one message before anything is written; ordinary ones just work."""

import pytest
from support import TINY

from eval_harness import UsageError
from eval_harness.studies.document import shipped_studies
from eval_harness.studies.plan import load_study

BOMB = "a: &a [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"{new}: &{new} [{', '.join([f'*{old}'] * 9)}]\n" for old, new in zip("abcdefgh", "bcdefghi", strict=True)
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("seed: 0\ntrain:\n  stepz: 5", ["s.yaml:3", "train.stepz", "Did you mean 'steps'"]),
        ("trian: {steps: 5}", ["s.yaml:1", "Did you mean 'train'"]),
        ("filler: noise", ["Did you mean task.filler"]),
        ("steps: 5", ["Did you mean train.steps"]),
        ("model: {hiden_size: 8}", ["model.hiden_size", "Did you mean 'hidden_size'"]),
        ("task: {filer: noise}", ["task.filer", "Did you mean 'filler'"]),
        ("train:\n  steps: 5\n  steps: 6", ["s.yaml:3", "duplicate key 'steps'"]),
        ("train: {steps: 5}\ntrain.steps: 6", ["s.yaml:2", "duplicate key 'train.steps'"]),
        ("model: {encoding: alibj}", ["model.encoding", "Did you mean 'alibi'"]),
        ("model: {encoding: alibi, encoding_options: {base: 5}}", ["encoding_options.base", "takes none"]),
        ("model: {positions: skip}\nvariants:\n  a: {}\n  b: {model.encoding: NoPE}", ["s.yaml:1", "variant 'b'"]),
        ("\neval: {distances: 0-300}", ["s.yaml:2", "distance 300", "0-242", "at least 314"]),
        ("task: {context_length: 30}", ["train.distances (left at its default)", "0-16"]),
        ("sweep:\n  train.distances: [5, 999]", ["s.yaml:2", "distance 999"]),
        ("train: {distances: 25-15}", ["Write 15-25"]),
        ("train: {distances: -3}", ["cannot read '-3'"]),
        ("train: {distances: 0-99999999999}", ["limit"]),
        ("eval: {distances: 0,5,10}", ["[0, 5, 10]"]),
        ("eval: {tuned_on: 100-0}", ["eval.tuned_on", "Write 0-100"]),
        ("task: {name: odds_first}\neval: {tuned_on: 5}", ["eval.tuned_on", "a task of lengths"]),
        ("train: {optimizer: adam}", ["train.optimizer", "'adamw' or 'soap'"]),
        ("model: {encoding: stick_breaking}\ntrain: {attention_noise: 4}", ["s.yaml:2", "takes no noise"]),
        ("model: {num_hidden_layers: 1}\ntrain: {attention_noise: 4}", ["train.attention_noise", "second layer"]),
        ("train: {gate_penalty: 1e-4}", ["s.yaml:1", "train.gate_penalty", "only to the encoding 'forgetting'"]),
        ("model: {encoding: forgetting, num_hidden_layers: 1}\ntrain: {gate_penalty: 1}", ["s.yaml:2", "second layer"]),
        ("model: {positions: zigzag, position_options: {max_back: 0}}", ["position_options.max_back", "at least 1"]),
        ("train: {steps: 0}", ["train.steps", "greater than or equal to 1"]),
        ("train: {steps: 2.5}", ["train.steps", "integer"]),
        ("train: {learning_rate: .nan}", ["train.learning_rate", "finite"]),
        ("train: {log_with: tensorbord}", ["Did you mean 'tensorboard'"]),
        ("task: {filler: no}", ["unknown value 'no'", "blank, noise"]),
        ("task: {name: selective_copy, symbols: 5}", ["task.symbols", "even"]),
        ("task: full_copy", ["task", "mapping"]),
        ("model: {hidden_size: 1000000}", ["limit"]),
        ("seed: [0, 1]", ["sweep: {seed: [...]}"]),
        ("sweep: {seed: 3}", ["must be a list"]),
        ("sweep: {seed: [1, 1]}", ["twice"]),
        ("sweep: {seed: [0, 1]}\nvariants: {a: {seed: 2}}", ["swept too"]),
        (f"sweep: {{seed: {list(range(200))}, eval.seed: {list(range(200))}}}", ["40,000 runs"]),
        ("variants: [rope, alibi]", ["variants must be a mapping"]),
        ("plugins: [absent.py]", ["absent.py"]),
        ("train:\n\tsteps: 5", ["s.yaml:2", "tabs"]),
        ("seed: !!python/object/apply:os.getpid []", ["seed"]),
        ("train: &t {a: *t}", ["train.a"]),
        (BOMB, ["limit"]),
        ("", ["a study is a mapping"]),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_one_message_and_nothing_written(distgen, tmp_path, text, expected):
    (tmp_path / "s.yaml").write_text(text)
    status, _, errors = distgen("run", "s.yaml", "--out", "out")
    assert status == 2
    assert len(errors.splitlines()) == 1
    assert [part for part in expected if part not in errors] == []
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        (["quickstrat"], "The shipped studies are"),
        (["quickstart", "steps"], "Write key=value"),
        (["quickstart", "train.step=3"], "command line: train.step"),
        (["quickstart", "seed=1", "seed=2"], "duplicate key 'seed'"),
        (["quickstart", "--jobs", "0"], "at least 1"),
        (["quickstart", "--shard", "2/2"], "from 0 to N-1"),
    ],
)
def test_a_bad_command_line(distgen, words, expected):
    status, _, errors = distgen("run", *words)
    assert status == 2
    assert expected in errors


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(tmp_path, codec, newline):
    text = "# café\ntrain: {learning_rate: 1e-3}\neval: {distances: 0-40:10}\nmodel:\n"
    text += "variants:\n  a: {model.encoding: RoPE}\n  b: {model: {encoding: NoPE}}\n  c:\n"
    (tmp_path / "s.yaml").write_bytes(text.replace("\n", newline).encode(codec))
    runs = [run.settings for run in load_study(tmp_path / "s.yaml").runs]
    assert [run.model["encoding"] for run in runs] == ["rope", "none", "rope"]
    assert (runs[0].train.learning_rate, runs[0].tested) == (0.001, [0, 10, 20, 30, 40])


def test_variants_cross_with_the_sweep_and_the_command_line_wins():
    study = TINY | {
        "variants": {"a": {"train.steps": 7}, "b": {"model.positions": "skip"}},
        "sweep": {"seed": [0, 1], "train.learning_rate": [0.1, 0.2, 0.3]},
    }
    assert len({run.name for run in load_study(study).runs}) == 12
    changed = load_study(study, ["train.learning_rate=1e-3", "train.steps=9", "sweep.seed=[5]"])
    assert [
        (r.variant, r.settings.seed, r.settings.train.learning_rate, r.settings.train.steps) for r in changed.runs
    ] == [
        ("a", 5, 0.001, 9),
        ("b", 5, 0.001, 9),
    ]
    assert changed.runs[0].swept == {"train.steps": "9"}  # which variant `a` had set


def test_an_override_changes_part_of_a_variant_or_of_a_swept_mapping():
    for words in (["variants.alibi={train.steps: 1e3}"], ["variants.alibi.train.steps=1000"]):
        run = load_study("quickstart", words).runs[2]
        assert (run.settings.model["encoding"], run.settings.train.steps) == ("alibi", 1000)
    study = {"sweep": {"model": [{"hidden_size": 8, "dropout": 0.1}, {"hidden_size": 16}]}}
    models = [run.settings.model for run in load_study(study, ["model.dropout=0.5"]).runs]
    assert [(model["hidden_size"], model["dropout"]) for model in models] == [(8, 0.5), (16, 0.5)]


def test_derived_defaults_follow_overrides_of_the_resolved_study():
    words = ["model.hidden_size=128", "task.context_length=64", "model.encoding=alibi"]
    assert load_study(load_study(TINY).document, words).runs == load_study(TINY, words).runs


def test_a_variant_can_clear_options_that_do_not_apply_to_it():
    study = {"model.encoding_options.base": 500, "variants": {"a": {}, "b": {"model.encoding": "alibi"}}}
    with pytest.raises(UsageError, match="variant 'b'"):
        load_study(study)
    study["variants"]["b"]["model.encoding_options"] = {}
    assert [run.settings.model["encoding_options"].get("base") for run in load_study(study).runs] == [500, None]


def test_any_variant_name_gives_a_safe_folder_of_its_own():
    names = [run.name for run in load_study({"variants": dict.fromkeys(["../x", "A", "a", "a b", "a/b", "é"])}).runs]
    assert len({name.lower() for name in names}) == 6
    assert not any("/" in name or name.startswith(".") for name in names)


MIXED = {
    "model": {"encoding_options": {"base": 50}},
    "variants": {"a": {"model.positions": "skip"}, "b": {"model": {"encoding": "t5", "encoding_options": {}}}},
    "sweep": {"task.context_length": [64, 96], "model.hidden_size": [16, 32]},
}


@pytest.mark.parametrize("study", [*shipped_studies(), MIXED], ids=str)
def test_the_resolved_study_gives_the_same_runs(study):
    loaded = load_study(study, ["seed=0", "task.name=odds_first"] if study == "length-paper" else [])
    assert load_study(loaded.document).runs == loaded.runs
    assert loaded.document["train"]["gradient_accumulation"] == 1
