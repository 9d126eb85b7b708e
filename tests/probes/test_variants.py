"""A probe is a list of variants, each scored on the same examples as a probe of it alone would score them."""

import contextlib
import copy
import json
import re
import shutil

import pandas as pd
import pytest
import torch
from language import language_model, plain_logprob, read_items, save_language_model, tokenizer
from peft import LoraConfig, get_peft_model
from scipy import stats
from support import ROOT
from test_endpoint import server, solved
from test_own_path import step_by_step
from test_scoring import reader
from transformers import AutoModelForCausalLM

from eval_harness import UsageError, compare, load_results, probe, write_report
from eval_harness.analysis.variants import differences, paired_curves
from eval_harness.backends.local.checkpoints import Checkpoint
from eval_harness.changes.change import CHANGES, ModelChange, RowEdit
from eval_harness.commands.bundles import bundle

ROWS = {"context_length": 128, "distances": [16, 50], "examples": 2, "shots": 0, "decoys": 1}


def run(model, **options):
    return probe(model, progress=False, **{"tokenizer": tokenizer()} | ROWS | options)


@contextlib.contextmanager
def halve_the_first_layer(model):
    with model.model.layers[0].mlp.register_forward_hook(lambda module, arguments, output: output / 2):
        yield


VARIANTS = {
    "kv4": {"cache": "int4"},
    "window": {"cache": "window:24"},
    "yarn": {"rope": "yarn:4"},
    "mine": {"patch": halve_the_first_layer},
    "heads": {"heads_off": "0.1"},
    "twice": {"repeat": "prompt"},
    "chat": {"chat": True, "repeat": "query"},
    "words": {"filler": "words", "probe": "full_copy"},
    "long": {"context_length": 160},
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_language_model(tmp_path_factory.mktemp("models") / "tiny", "llama")


def test_every_variant_gets_the_scores_of_a_probe_of_it_alone_from_one_load(folder, monkeypatch):
    loads, load = [], Checkpoint.load
    monkeypatch.setattr(Checkpoint, "load", lambda *arguments: loads.append(1) or load(*arguments))
    found = run(folder, variants=VARIANTS)
    assert (len(loads), found.results["variant"].unique().tolist()) == (1, ["base", *VARIANTS])
    for name, settings in ({"base": {}} | VARIANTS).items():
        own, alone = found.items[found.items["variant"] == name], run(folder, **settings).items
        assert own[["logprob", "prediction"]].values.tolist() == alone[["logprob", "prediction"]].values.tolist(), name
    whole = found.differences[found.differences["distance"].isna()]
    assert whole[["variant", "n"]].values.tolist() == [[name, 4] for name in VARIANTS]
    assert [label for label, _ in found.content().conclusion] == list(VARIANTS)
    assert "last digit" not in str(found.content().conclusion)


def test_a_model_in_memory_is_left_as_it_was_found():
    model = language_model()
    configs, before = copy.deepcopy([model.config, model.generation_config]), run(model).items
    run(model, variants={name: VARIANTS[name] for name in ("kv4", "window", "yarn", "mine", "heads")})
    assert [model.config, model.generation_config] == configs
    assert run(model).items.equals(before)


@pytest.mark.parametrize(
    ("rope", "parameters"),
    [
        ("yarn:4", {"rope_type": "yarn", "factor": 4.0, "original_max_position_embeddings": 4096}),
        ("linear:2", {"rope_type": "linear", "factor": 2.0}),
        ("base:500000", {"rope_type": "default", "rope_theta": 5e5}),
    ],
)
def test_rope_is_that_of_a_model_loaded_with_that_config(rope, parameters, folder, tmp_path):
    found = run(folder, rope=rope, save_inputs=True, out=tmp_path)
    model = AutoModelForCausalLM.from_pretrained(folder, rope_parameters={"rope_theta": 1e4} | parameters)
    expected = [plain_logprob(model, item) for item in read_items(tmp_path)]
    assert found.items["logprob"].tolist() == pytest.approx(expected, abs=1e-3)


def test_a_window_is_that_of_a_mask_after_the_prefill(folder, tmp_path):
    found, model = run(folder, cache="window:24", save_inputs=True, out=tmp_path), language_model()
    for item, logprob in zip(read_items(tmp_path), found.items["logprob"], strict=True):
        ids, (start, end) = torch.tensor(item["input_ids"]), item["answer_span"]
        query, key = torch.arange(len(ids))[:, None], torch.arange(len(ids))
        sees = (key <= query) & ((query < item["query_span"][0]) | (key < 4) | (key >= query - 24))
        logits = model(ids[None], attention_mask=sees[None, None]).logits[0, start - 1 : end - 1]
        assert logprob == pytest.approx(logits.log_softmax(-1).gather(1, ids[start:end, None]).sum().item(), abs=1e-3)


@pytest.mark.parametrize("cache", ["int4", "window:24"])
def test_a_cache_reaches_through_an_adapter_and_a_config_that_turns_caching_off(cache):
    expected, model = run(language_model(), cache=cache), language_model()
    model.generation_config.use_cache = False
    adapted = get_peft_model(model, LoraConfig(task_type="CAUSAL_LM"))  # which starts as no change
    found = run(adapted, cache=cache)
    assert found.items["logprob"].tolist() == pytest.approx(expected.items["logprob"].tolist(), abs=1e-3)
    assert found.content().caveats[0].endswith(f"was scored with cache={cache}.")
    assert run(adapted).meta.curves[0].generation is None


def test_a_quantized_cache_is_that_of_transformers(folder, tmp_path):
    found = run(folder, cache="int2", save_inputs=True, out=tmp_path)
    model = language_model()
    model.generation_config.cache_implementation = "quantized"
    expected = [step_by_step(model, item, "query_span")[0] for item in read_items(tmp_path)]
    assert found.items["logprob"].tolist() == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("chat", [False, True])
@pytest.mark.parametrize("repeat", ["query", "prompt"])
def test_a_repeat_keeps_every_distance_and_says_how_long_its_rows_are(repeat, chat, tmp_path):
    options = {"chat": chat, "context_length": 160, "save_inputs": True, "out": tmp_path}
    found = run(language_model(), variants={"again": {"repeat": repeat}}, **options)
    rows = {(item["variant"], item["distance"], item["example"]): item for item in read_items(tmp_path)}
    for (variant, distance, example), item in rows.items():
        if variant == "again" and distance:
            base = rows["base", distance, example]
            text, once = (tokenizer().decode(each["input_ids"][: each["answer_span"][0]]) for each in (item, base))
            header, body = re.fullmatch(r"(.*?)(Remember.*)", once, re.DOTALL).groups()
            message = body.partition("<|end|>")[0]
            first = message if repeat == "prompt" else re.search(r" (What is code \w+\?|Code \w+ =)$", message)[0]
            assert text == f"{header}{first}\n{body}"
            assert item["query_span"][0] - item["source_span"][1] == distance
    assert f"Its rows have up to {len(item['input_ids'])} tokens" in found.content().conclusion[0][1]


def forgets_past(limit):
    @contextlib.contextmanager
    def patch(model):
        rule, model.rule = model.rule, lambda ids: rule(ids[-limit:])
        yield
        model.rule = rule

    return patch


def test_the_report_opens_with_each_variants_verdict_and_the_gate_takes_them_all(tmp_path):
    variants = {"short": {"patch": forgets_past(100)}, "same": {"patch": lambda model: contextlib.nullcontext()}}
    rows = {"context_length": 200, "distances": [16, 50, 100, 130], "examples": 16, "out": tmp_path}
    found = run(reader(lambda facts, key, text: facts.get(key)), variants=variants, max_drop=0.4, **rows)
    (_, outcome), (gate, why), (_, short), (_, same) = found.content().conclusion
    assert re.match(r"worse, with 0.50 against 1.00 for base.* -0.50 .* shows from distance 100 on$", short)
    assert re.match(r"no detectable difference.*to the last digit, which usually means that it was not applied", same)
    assert (found.failed, gate, why.startswith("short, ")) == (True, "--max-drop 0.4 failed", True)
    assert outcome.startswith("regressed")
    assert "it fell by 1.00 at distance 100, and by 1.00 at distance 130" in why
    assert load_results(tmp_path).differences.equals(found.differences)
    assert compare(f"{tmp_path}:base", f"{tmp_path}:short").summary["verdict"].tolist() == ["worse"]
    assert (write_report(tmp_path, format="svg", lines=["base", "short"]) / "distance.svg").is_file()


def test_a_loss_that_the_mean_hides_is_named():
    rows = {"context_length": 200, "distances": [50, 180], "examples": 16, "decoys": 3}
    found = run(reader(lambda facts, key, text: facts.get(key)), variants={"cut": {"patch": forgets_past(100)}}, **rows)
    ((_, words),) = found.content().conclusion
    assert re.match(r"no detectable .* worse with 0.00 against 1.00 at distance 180, which is exposed", words)


def test_a_fall_that_only_its_own_row_shows_is_named_as_unsettled():
    rows = {"context_length": 200, "distances": [16, 30, 44, 58, 130], "examples": 6, "decoys": 0}
    found = run(reader(lambda facts, key, text: facts.get(key)), variants={"cut": {"patch": forgets_past(100)}}, **rows)
    ((_, words),) = found.content().conclusion
    assert found.differences.query("distance == 130")["verdict"].item() == "worse"
    assert "at distance 130 it falls from 1.00 to 0.00, which is detectable unless all 5 distances" in words


def test_intervals_allow_for_the_number_of_variants():
    """benchmarks/variant_rates.py measures the false alarms."""
    found = run(
        language_model(), variants={f"v{number}": {"shots": 0} for number in range(3)}, distances=[16], examples=8
    )
    first_two = found.meta.model_copy(update={"curves": found.meta.curves[:2]})
    alone = differences(first_two, paired_curves(first_two, found.items))
    freedom = 7
    wider = stats.t.ppf(1 - 0.025 / 3, freedom) / stats.t.ppf(1 - 0.025, freedom)
    assert found.differences["ci_high"].iloc[-1] == pytest.approx(wider * alone["ci_high"].iloc[-1])


def test_a_variant_may_be_a_server_and_gets_no_key_that_was_named_for_another(monkeypatch):
    monkeypatch.setenv("LAB_KEY", "sk-secret")
    with (
        server(lambda prompt, _: solved(prompt)) as (first, _),
        server(lambda prompt, _: solved(prompt)) as (url, sent),
    ):
        found = run("served", endpoint=first, api_key_env="LAB_KEY", variants=[f"endpoint={url},model=q4"])
        mixed = run(language_model(), cache="window:8", variants={"served": {"endpoint": url, "model": "q4"}})
    assert found.summary["variant"].tolist() == ["base", "endpoint=server,model=q4"]
    assert {(request["model"], request["key"]) for request in sent} == {("q4", None)}
    assert mixed.differences["difference"].tolist() == [1, 1, 1]


def test_a_folder_continues_takes_more_variants_and_refuses_a_changed_one(distgen, folder, tmp_path):
    (press := tmp_path / "press.py").write_text("import contextlib\npress = lambda model: contextlib.nullcontext()\n")
    words = ["probe", folder, "--context-length", 128, "--examples", 2, "--distances", 30, "--out", "out"]
    words += ["--variant", "rope=linear:2,shots=1", "--variant", f"mine:patch={press}:press"]
    status, output, _ = distgen(*words)
    assert (status, "rope=linear:2,shots=1: no detectable difference" in output) == (0, True)
    _, _, errors = distgen(*words, "--variant", "w:cache=window:16")
    assert re.findall(r"(?m)^(.*)key_value 128: ", errors) == ["w "]
    assert "holds key_value of tiny, w at context length 128 with other" in distgen(*words, "--variant", "w:shots=2")[2]
    assert "tiny, key_value, context 128, mine, distance 30" in distgen("show", "out")[1]
    files = bundle(tmp_path / "out", "lab/results", tmp_path).files.values()
    assert not any(str(tmp_path).encode() in (each if isinstance(each, bytes) else each.read_bytes()) for each in files)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"variants": {"x": {"cash": "int4"}}}, "the variant x: unknown option 'cash'. Did you mean 'cache'"),
        ({"variants": {"x": {"cache": "int3"}}}, "the variant x: --cache int3: write int4, int2"),
        ({"variants": {"x": {"seed": 1}}}, "cannot change seed"),
        ({"variants": {"x": {}}}, "must change a setting"),
        ({"variants": {"base": {"shots": 1}}}, "needs another name"),
        ({"variants": ["int4"]}, r"write \[NAME:\]KEY=VALUE"),
        ({"variants": ["shots=1", "shots=1"]}, "repeats a name"),
        ({"variants": ["probe=code"], "probe": "key_value,full_copy"}, "must each have only one"),
        ({"variants": ["rope=yarn:4"]}, "the variant rope=yarn:4: --rope yarn:4: a gpt2 model has no RoPE"),
        ({"variants": ["repeat=prompt"], "context_length": 200}, r"its rows have 39\d tokens: .* reads at most 256"),
        ({"variants": ["patch=nowhere.py:press"]}, "name a Python file"),
        ({"heads_off": "2.0"}, "the model has 2 layers of 2 heads"),
        ({"max_drop": 0.1}, "Add a --variant"),
    ],
)
def test_a_bad_variant_is_refused_before_any_weights_load(options, message, tmp_path, monkeypatch):
    monkeypatch.setattr(Checkpoint, "load", lambda *_: pytest.fail("the weights were loaded"))
    with pytest.raises(UsageError, match=message):
        run(save_language_model(tmp_path / "gpt2"), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_compare_pairs_two_wordings_and_fillers_and_names_what_differs(folder):
    found = compare(run(folder), run(folder, probe="full_copy", filler="words", cache="int4"))
    assert found.summary["n"].tolist() == [4]
    differing = "cache (none in A, int4 in B), filler (prose in A, words in B), probe (key_value in A, full_copy in B)"
    assert found.notes[0] == f"The two sides differ in {differing}."
    with pytest.raises(UsageError, match="seed"):
        compare(run(folder), run(folder, seed=1))


def test_the_examples_in_the_docs_add_a_change_and_an_edit(folder):
    known = set(CHANGES)
    try:
        for code in re.findall(r"```python\n(.*?)```", (ROOT / "docs/architecture.md").read_text(), re.DOTALL)[1:]:
            exec(code, {})
        added = {key: CHANGES[key] for key in CHANGES.keys() - known}
        assert {kind.__base__ for kind in added.values()} == {ModelChange, RowEdit}
        found = run(folder, variants={"drop": {"skip_mlp": "1"}, "warn": {"preamble": "Read with care."}})
    finally:
        for key in CHANGES.keys() - known:
            del CHANGES[key]
    assert found.items.groupby("variant")["logprob"].sum().nunique() == 3


def test_a_probe_of_format_3_keeps_its_rows_and_scores_and_takes_a_variant(tmp_path):
    stored, model = (
        shutil.copytree(ROOT / "tests/data/format3_probe", tmp_path / "out"),
        ROOT / "tests/data/released/gpt2",
    )
    before, rows = load_results(stored), ROWS | {"examples": 4, "decoys": None, "shots": None}
    assert json.loads((stored / "manifest.json").read_text())["format_version"] == 3
    afresh, logprobs = run(model, **rows), before.items["logprob"].tolist()
    assert afresh.meta.curves[0].inputs_sha256 == before.meta.curves[0].inputs_sha256
    pd.testing.assert_frame_equal(afresh.results, before.results, atol=1e-4, check_dtype=False)
    continued = run(model, variants={"words": {"filler": "words"}}, out=stored, **rows)
    assert continued.items.query("variant == 'base'")["logprob"].tolist() == logprobs
    assert not (stored / "earlier").exists()
