"""Whatever changes the answers of a greedy `generate` changes ours. The references here are slow and obvious."""

import functools
import json

import pytest
import torch
from language import language_model, read_items, save_language_model, tokenizer
from transformers import AutoModelForCausalLM, DynamicCache, QuantizedCache
from transformers.cache_utils import DynamicLayer

from eval_harness import UsageError, explain, load_results, probe
from eval_harness.backends.local.ways import runs_only_stock_code

TWO_BITS = {"backend": "hqq", "nbits": 2, "q_group_size": 16}
THROUGH_THE_CACHE, GENERATE = "fed through that cache", "the model's own generate"
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M"
ROWS = {"context_length": 96, "distances": [10, 50], "examples": 2, "shots": 0, "decoys": 1}


def run(model, out=None, **options):
    return probe(model, out=out, progress=False, **{"tokenizer": tokenizer(), "save_inputs": True} | ROWS | options)


def method(results):
    (described,) = results.meta.scoring.values()
    return described


def quantize(model):
    model.generation_config.cache_implementation, model.generation_config.cache_config = "quantized", TWO_BITS
    return model


def after_a_prefill(edit, model):
    """As kvpress does, a hook edits each layer's keys and values once that layer has read the prompt."""

    def hook(attention, arguments, keywords, output):
        if keywords["cache"] is not None and keywords["hidden_states"].shape[1] > 1:
            layer = keywords["cache"].layers[attention.layer_idx]
            layer.keys, layer.values = edit(layer.keys), edit(layer.values)

    for layer in model.model.layers:
        layer.self_attn.register_forward_hook(hook, with_kwargs=True)
    return model


def evict(model, window=24):
    def first_and_last(states):
        is_short = states.shape[2] <= 4 + window
        return states if is_short else torch.cat([states[:, :, :4], states[:, :, -window:]], dim=2)

    return after_a_prefill(first_and_last, model)


def round_the_cache(model):
    return after_a_prefill(lambda states: states.to(torch.float8_e4m3fn).to(states.dtype), model)


def cut_long_prompts(model, longest=40):
    """A patched `forward` that keeps the first 4 tokens of a long prompt and its end, and hides the rest."""
    forward = model.forward

    @functools.wraps(forward)
    def patched(input_ids, **keywords):
        if input_ids.shape[1] > 4 + longest:
            input_ids = input_ids.clone()
            input_ids[:, 4:-longest] = input_ids[0, 3]
        return forward(input_ids=input_ids, **keywords)

    model.forward = patched
    return model


def ignore_the_cache(model):
    def forget(module, arguments, keywords):
        return arguments, {key: value for key, value in keywords.items() if key not in ("cache", "attention_mask")}

    model.register_forward_pre_hook(forget, with_kwargs=True)
    return model


@torch.no_grad()
def step_by_step(model, item, prefill_up_to):
    """The answer's log-probability and whether its tokens are the likeliest, by a prefill and then single tokens."""
    ids, (start, end) = torch.tensor([item["input_ids"]]), item["answer_span"]
    is_quantized = model.generation_config.cache_implementation == "quantized"
    cache = QuantizedCache(config=model.config, **TWO_BITS) if is_quantized else DynamicCache(config=model.config)
    logits, prefilled = [], item[prefill_up_to][0]
    for first, last in [(0, prefilled), *((place, place + 1) for place in range(prefilled, end - 1))]:
        positions = torch.arange(first, last)[None]
        logits.append(model(input_ids=ids[:, first:last], position_ids=positions, cache=cache).logits[0, -1])
    at_the_answer, answer = torch.stack(logits[start - end :]).double().log_softmax(-1), ids[0, start:end]
    return at_the_answer[range(end - start), answer].sum().item(), at_the_answer.argmax(-1).equal(answer)


CHANGES = {  # each with the span whose start ends the prefill, and words of the way that the report names
    "quantized cache": (quantize, "query_span", THROUGH_THE_CACHE),
    "evicting hook": (evict, "query_span", THROUGH_THE_CACHE),
    "rounding hook": (round_the_cache, "query_span", THROUGH_THE_CACHE),
    "patched forward": (cut_long_prompts, "answer_span", "no faster way gives the same logits"),
    "ignored cache": (ignore_the_cache, "answer_span", "no faster way gives the same logits"),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_changed_model_gets_the_scores_of_its_own_path(name, tmp_path):
    change, prefill_up_to, way = CHANGES[name]
    model = change(language_model())
    results = run(model, tmp_path)
    expected = [step_by_step(model, item, prefill_up_to)[0] for item in read_items(tmp_path)]
    assert results.items["logprob"].tolist() == pytest.approx(expected, abs=1e-3)
    assert (results.items["logprob"] - run(language_model()).items["logprob"]).abs().max() > 0.01
    assert way in method(results)
    assert any(way in caveat for caveat in results.content().caveats)


def test_a_cache_that_loses_less_than_bfloat16_rounds_is_noticed():
    assert THROUGH_THE_CACHE in method(run(round_the_cache(language_model().bfloat16())))


@pytest.mark.parametrize("change", [evict, cut_long_prompts])
def test_a_change_that_shows_only_in_long_rows_is_noticed(change):
    rows = {"context_length": 2800, "distances": [2700], "examples": 1}
    assert GENERATE in method(run(change(language_model(), 2650), **rows))


def test_a_patch_of_a_library_that_shows_only_in_long_rows_is_noticed(monkeypatch):
    assert runs_only_stock_code(language_model())
    update = DynamicLayer.update

    def evicting(layer, *arguments, **keywords):
        keys, values = update(layer, *arguments, **keywords)
        layer.keys, layer.values = (each[:, :, -128:] if each.shape[2] > 2650 else each for each in (keys, values))
        return keys, values

    monkeypatch.setattr(DynamicLayer, "update", evicting)
    assert THROUGH_THE_CACHE in method(run(language_model(), context_length=2800, distances=[2700], examples=1))


def test_a_window_that_only_queries_side_by_side_would_fill_changes_no_answer():
    evicting, plain = (
        run(evict(language_model(), window=96), decoys=3, examples=4),
        run(language_model(), decoys=3, examples=4),
    )
    assert evicting.items["prediction"].tolist() == plain.items["prediction"].tolist()


def test_a_static_cache_keeps_the_fast_way_unless_a_hook_writes_into_it():
    model = language_model()
    model.generation_config.cache_implementation = "static"
    assert "side by side" in method(run(model))
    assert THROUGH_THE_CACHE in method(run(after_a_prefill(lambda states: states.mul_(0.5), model)))


def test_a_hook_that_changes_nothing_and_a_penalty_keep_the_fast_way():
    model = after_a_prefill(lambda states: states, language_model())
    model.generation_config.update(do_sample=True, temperature=2.0, repetition_penalty=3.0, no_repeat_ngram_size=1)
    results = run(model)
    assert "side by side" in method(results)
    assert results.items.equals(run(language_model()).items)


def test_dynamic_rope_is_scaled_as_a_fresh_model_would_for_each_prompt(tmp_path):
    results = run(language_model("dynamic"), tmp_path, anchor="source")
    expected = [step_by_step(language_model("dynamic"), item, "answer_span")[0] for item in read_items(tmp_path)]
    assert results.items["logprob"].tolist() == pytest.approx(expected, abs=1e-3)


def test_a_token_that_the_generation_config_bans_is_never_answered():
    model = language_model()
    plain = run(model).items.query("not control")
    model.generation_config.suppress_tokens = [tokenizer().encode(f" {each}")[0] for each in plain["answer"]]
    assert (run(model).items.query("not control")["logprob"] < -1e30).all()


def test_the_generation_config_of_a_folder_counts_and_a_probe_refuses_another(tmp_path):
    folder = save_language_model(tmp_path / "model", "llama")
    run(folder, tmp_path / "out")
    quantize(language_model()).generation_config.save_pretrained(folder)
    assert THROUGH_THE_CACHE in method(run(folder))
    with pytest.raises(UsageError, match=r"other settings \(generation"):
        run(folder, tmp_path / "out")


def test_a_generate_that_cannot_be_followed_is_refused():
    model = language_model()
    stock = model.generate
    model.generate = lambda **keywords: stock(**keywords) + 1
    with pytest.raises(UsageError, match="cannot be scored as it is run, since its `generate` does not return"):
        run(model)
    model = quantize(language_model("windowed"))
    with pytest.raises(UsageError, match=r"`generate` failed with ValueError: .*only supported"):
        run(model)


def test_heads_are_not_read_past_a_cache_that_loses_something(monkeypatch):
    with pytest.raises(UsageError, match="--heads reads plain passes"):
        explain(evict(language_model()), heads=True, tokenizer=tokenizer(), context_length=128, examples=1, shots=0)


def scale_attention(model):
    for layer in model.model.layers:
        layer.self_attn.scaling *= 2


def stretch_rope(model):
    model.model.rotary_emb.inv_freq /= 2


@pytest.mark.parametrize("change", [evict, cut_long_prompts, scale_attention, stretch_rope])
def test_scores_of_a_model_in_memory_are_reused_only_if_it_still_gives_them(change, tmp_path):
    model = language_model()
    before = run(model, tmp_path).items
    assert run(model, tmp_path).items.equals(before)
    assert not (tmp_path / "earlier").exists()
    change(model)
    assert run(model, tmp_path).items["logprob"].tolist() == run(model).items["logprob"].tolist()
    assert load_results(tmp_path / "earlier" / "1").items.equals(before)


def test_scores_that_a_plug_in_has_changed_are_not_reused_without_it(tmp_path, monkeypatch):
    folder, attention = save_language_model(tmp_path / "model", "llama"), type(language_model().model.layers[0].mlp)
    (tmp_path / "patch.py").write_text("import sys\nsys.modules['language'].patch()\n")
    with monkeypatch.context() as patches:
        patch = functools.partial(patches.setattr, attention, "forward", lambda self, states: states)
        patches.setattr("language.patch", patch, raising=False)
        patched = run(folder, tmp_path / "out", plugin=[tmp_path / "patch.py"]).items
    assert not patched.equals(run(folder).items)
    assert run(folder, tmp_path / "out").items.equals(run(folder).items)


def test_plain_passes_that_an_earlier_release_stored_are_scored_again(tmp_path):
    folder = save_language_model(tmp_path / "model", "dynamic")
    run(folder, tmp_path / "out")
    manifest = json.loads((path := tmp_path / "out" / "manifest.json").read_text())
    earlier = dict.fromkeys(manifest["scoring"], "plain passes, since this model's RoPE depends on the row's length")
    path.write_text(json.dumps(manifest | {"format_version": 3, "scoring": earlier}))
    assert GENERATE in method(run(folder, tmp_path / "out"))
    assert (tmp_path / "out" / "earlier" / "1").is_dir()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "prefill_up_to"),
    [
        (quantize, "query_span"),
        (functools.partial(evict, window=128), "query_span"),
        (functools.partial(cut_long_prompts, longest=128), "answer_span"),
    ],
    ids=["quantized cache", "evicting hook", "patched forward"],
)
def test_smollm2_gets_the_scores_of_its_own_path(change, prefill_up_to, tmp_path):
    model = change(AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32))
    run(model, tmp_path, tokenizer=SMOLLM2, context_length=320, distances=[56, 176], examples=8, shots=3, decoys=7)
    items = read_items(tmp_path)
    logprobs, are_right = zip(*(step_by_step(model, item, prefill_up_to) for item in items), strict=True)
    assert [item["logprob"] for item in items] == pytest.approx(logprobs, abs=0.02)
    assert [item["exact_match"] for item in items] == list(are_right)


@pytest.mark.slow
def test_a_hooks_cliff_is_reported_at_its_window():
    """A fact takes 6 tokens, so a window of 128 holds all of it up to distance 122."""
    model = evict(AutoModelForCausalLM.from_pretrained(SMOLLM2, dtype=torch.float32), window=128)
    results = run(model, tokenizer=SMOLLM2, context_length=256, distances=[96, 112, 128, 144], examples=16, shots=3)
    assert results.summary[["verdict", "holds_to", "drop_from", "in_drop"]].values.tolist() == [["drop", 112, 128, 0]]
