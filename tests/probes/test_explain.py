"""`explain` names the fault that was planted in a model, and its rows differ by one change at a time."""

import contextlib
import json
import re
import runpy
import shlex
import shutil
import zlib

import numpy as np
import pandas as pd
import pytest
import torch
from language import language_model, read_items, save_language_model, tokenizer
from support import ROOT, api
from test_block import FACT, reader

from distgen_hf.training.stock_attention import with_heads_off
from eval_harness import UsageError, compare, explain, load_results
from eval_harness.folders.explanation import Explanation
from eval_harness.probing.attention import answer_attention
from eval_harness.text.rows import Branch, Context

SIMULATION = runpy.run_path(str(ROOT / "benchmarks/explain_rates.py"))  # run as a script, it is the long version
ROWS = {"context_length": 320, "examples": 16, "shots": 0, "decoys": 3}
RECORDS = ROOT / "examples" / "records.jsonl"
FAULTS = {
    "none": lambda decoys, distance, position: False,
    "task": lambda decoys, distance, position: True,
    "competition": lambda decoys, distance, position: decoys > 0,
    "length": lambda decoys, distance, position: position > 200,
    "distance": lambda decoys, distance, position: distance > 150,
    "interaction": lambda decoys, distance, position: decoys > 0 and distance > 150,
}


def faulty(is_set_off, share=0.75):
    """It misses about this share of the rows that set its fault off."""

    def answer(values, index, distance, position):
        if index is None:
            return None
        is_unlucky = zlib.crc32(values[index].encode()) % 100 < 100 * share
        return None if is_unlucky and is_set_off(len(values) - 1, distance, position) else values[index]

    return reader(answer)


def run(model, **options):
    return explain(model, tokenizer=tokenizer(), progress=False, **ROWS | options)


@pytest.mark.parametrize("cause", FAULTS)
def test_a_planted_cause_is_named_and_takes_the_whole_loss(cause):
    found = run(faulty(FAULTS[cause]))
    losses, far = found.budget.set_index("cause")["loss"], found.summary.set_index("condition")["mean"]["far"]
    assert (found.cause, list(losses.index)) == (cause, list(FAULTS)[1:])
    assert losses.sum() == pytest.approx(1 - far) == losses.get(cause, 0)
    said = [sentence for label, sentence in found.content().verdicts if label.endswith("decoys")]
    assert ["they cost 0.00 with the source near" in each for each in said] == [True] * (cause == "interaction")


def test_a_model_that_reaches_less_far_than_the_near_distance_loses_to_distance():
    found = run(faulty(lambda decoys, distance, position: distance > 15, share=1))
    assert found.cause == "distance"
    assert found.budget["loss"].tolist() == pytest.approx([0, 0, 0, 1, 0])


def test_a_model_that_fails_only_in_short_rows_can_do_the_task():
    found = run(faulty(lambda decoys, distance, position: position < 200, share=1))
    assert (found.cause, found.budget["loss"].tolist()) == ("none", pytest.approx([1, 0, -1, 0, 0]))
    assert "only 0.00 in a short row, but 1.00 at the full length" in found.content().verdicts[0][1]


def test_a_limit_on_the_length_of_even_a_short_row_is_not_called_distance():
    assert run(faulty(lambda decoys, distance, position: position > 100, share=1)).cause == "length"


def test_decoys_that_help_are_not_said_to_hurt():
    found = run(faulty(lambda decoys, distance, position: not decoys or distance > 150, share=1))
    assert (found.cause, "hurt" in found.content().verdicts[0][1]) == ("unclear", False)


def test_far_is_not_told_from_near_the_start_if_both_are_missed():
    found = run(faulty(lambda decoys, distance, position: position - distance < 120, share=1))
    assert found.cause == "unclear"
    assert "cannot be told from one near the start" in found.content().verdicts[0][1]


def test_an_explanation_of_five_conditions_opens_and_is_completed(tmp_path):
    folder, model = (
        shutil.copytree(ROOT / "tests/data/format3_explanation", tmp_path / "why"),
        faulty(FAULTS["interaction"]),
    )
    old = load_results(folder)
    assert (old.cause, "includes the interaction" in old.content().caveats[0]) == ("distance", True)
    assert Explanation.tabulate(folder, old.meta).budget["loss"].tolist() == pytest.approx(old.budget["loss"].tolist())
    shutil.copytree(folder, tmp_path / "old")
    assert run(model, examples=34, out=folder).cause == "interaction"
    (earlier,) = (folder / "earlier").iterdir()
    assert len(load_results(earlier).items) == len(old.items)  # with the controls that are no longer asked
    assert compare(tmp_path / "old", folder).losses["cause"].iloc[-1] == "distance and interaction"


def test_misses_without_a_detectable_cause_call_for_more_examples():
    found = run(faulty(FAULTS["distance"], share=0.25))
    assert (found.cause, found.budget["loss"].sum() > 0.1) == ("none", True)
    assert found.content().command.endswith("--examples 64")


def test_error_rates():
    rng, rows, named = np.random.default_rng(0), SIMULATION["rows_of"](tokenizer(), 64), SIMULATION["named"]
    names = [(cause, named(rng, rows, {cause: 0.6}, 0.98)) for cause in SIMULATION["CAUSES"] for _ in range(25)]
    assert np.mean([cause == name for cause, name in names]) >= 0.9
    assert np.mean([named(rng, rows, {}, 0.98) != "none" for _ in range(60)]) <= 0.05
    assert np.mean([SIMULATION["covered"](rng, rows, SIMULATION["MIXTURE"]) for _ in range(60)]) >= 0.92


def saved_rows(folder):
    rows = {}
    for item in (item for item in read_items(folder) if not item["control"]):
        ids, (_, end), (start, stop) = item["input_ids"], item["source_span"], item["query_span"]
        assert start - end == item["distance"]
        item |= {"asked": ids[start : item["answer_span"][1]], "text": tokenizer().decode(ids[:stop])}
        rows.setdefault(item["example"], {})[item["condition"]] = item
    return rows


@pytest.mark.parametrize("name", ["key_value", "code", "latest_value", "two_hop"])
def test_each_condition_makes_one_change(name, tmp_path):
    run(language_model(), probe=name, context_length=500, examples=4, out=tmp_path, save_inputs=True)
    for rows in saved_rows(tmp_path).values():
        adjacent, alone, decoys, long, far, alone_long, alone_far = (each["input_ids"] for each in rows.values())
        sources = {tuple(each["input_ids"][slice(*each["source_span"])]) for each in rows.values()}
        assert len(sources) == len({tuple(each["asked"]) for each in rows.values()}) == 1
        assert len(adjacent) == len(alone) == len(decoys) < 500
        assert len(long) == len(far) == len(alone_long) == len(alone_far) == 500
        kept = next(place for place, (a, b) in enumerate(zip(decoys, long, strict=False)) if a != b)
        assert decoys == long[:kept] + long[kept + len(long) - len(decoys) :]
        distances = [each["distance"] for each in rows.values()]
        assert (
            0
            == distances[0]
            < distances[1]
            == distances[2]
            == distances[3]
            == distances[5]
            < distances[4]
            == distances[6]
        )
        if name == "key_value":
            assert [len(FACT.findall(each["text"])) for each in rows.values()] == [1, 1, 4, 4, 4, 1, 1]


def test_decoys_of_records_are_the_passages_most_like_the_source(tmp_path):
    topics = ["ship sailed with barrels", "choir sang for listeners", "mill ground its sacks", "farm sold fat lambs"]
    records = [
        {"context": f"The {topic.split()[0]} of {place} {topic.partition(' ')[2]}: {1000 + 37 * n + 500 * t}."}
        | {"question": f"How many for {place}?", "answer": str(1000 + 37 * n + 500 * t)}
        for t, topic in enumerate(topics)
        for n in range(5)
        for place in [f"{'KLMNP'[n]}{'aeiu'[t]}ldor"]
    ]
    (tmp_path / "r.jsonl").write_text("".join(json.dumps(each) + "\n" for each in records))
    options = {"data": tmp_path / "r.jsonl", "decoys": None, "context_length": 400, "examples": 4}
    run(language_model(), out=tmp_path / "out", save_inputs=True, **options)
    for example, rows in saved_rows(tmp_path / "out").items():
        subject = records[example]["context"].split()[1]
        texts = {name: tokenizer().decode(each["input_ids"]) for name, each in rows.items()}
        subjects = {name: re.findall(r"The (\w+) of", text) for name, text in texts.items()}
        assert subjects["alone"] == subjects["alone_far"] == [subject]
        assert subjects["decoys"] == subjects["long"] == subjects["far"] == [subject] * 4
        assert len(rows["decoys"]["input_ids"]) < len(rows["long"]["input_ids"]) == 400


def test_compare_says_which_loss_was_mended(tmp_path):
    def both(decoys, distance, position):
        return decoys > 0 or distance > 150

    a, b = run(faulty(both), out=tmp_path / "a"), run(faulty(FAULTS["distance"]), out=tmp_path / "b")
    compare(a, b, max_drop=0.5, out=tmp_path / "ab")
    found = load_results(tmp_path / "ab")
    assert found.losses["a_loss"].tolist() == pytest.approx(a.budget["loss"].tolist())
    assert found.losses["b_loss"].tolist() == pytest.approx(b.budget["loss"].tolist())
    assert re.fullmatch("the loss to competition fell [^;]*", found.content().verdicts[-1][1])


def test_it_works_on_a_server_and_its_next_command_runs(distgen, tmp_path):
    tokenizer().save_pretrained(tmp_path / "tokens")

    def forgets_far_facts(_, request):
        text, asked = request["prompt"], re.search(r"Code (\w+) =$", request["prompt"])
        value = asked and dict(FACT.findall(text[-400:])).get(asked[1])
        usage = {"prompt_tokens": len(tokenizer().encode(text))}
        return 200, {"choices": [{"text": f"{value or ' no'}.", "finish_reason": "stop"}], "usage": usage}

    with api(forgets_far_facts) as (url, requests):
        words = ["served", "--endpoint", url, "--tokenizer", "tokens", "--context-length", 320, "--decoys", 3]
        assert "requests" in distgen("explain", *words, "--dry-run")[1]
        assert not requests
        status, output, _ = distgen("explain", *words, "--examples", 8, "--out", "why")
        assert (status, "the largest cause is distance" in output) == (0, True)
        command = shlex.split(load_results("why").content().command)
        assert command[:3] == ["distgen", "probe", "served"]
        assert distgen(*command[1:], "--examples", 4)[0] == 0
    assert list(pd.read_csv(tmp_path / "why" / "explain.csv"))[3:] == ["cause", "loss", "ci_low", "ci_high"]
    assert ", far, distance" in distgen("show", "why", "--wrong")[1]


def test_heads_of_a_model_without_sdpa_are_refused_before_any_row_is_scored(tmp_path):
    in_memory = language_model()
    in_memory.set_attn_implementation("eager")
    for model in (in_memory, str(save_language_model(tmp_path / "bloom", "alibi"))):
        with pytest.raises(UsageError, match="--heads needs sdpa attention"):
            run(model, heads=True, out=tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"anchor": "source"}, "--anchor does not apply to explain"),
        ({"filler": "facts", "context_length": 1024}, "would leave no source alone"),
        ({"distances": [0, 200]}, "give a near one and a farther one from"),
        ({"context_length": [200, 320], "distances": [60, 220]}, "220 does not fit"),
        ({"compact": lambda messages: messages}, "the model would get the blame"),
        ({"decoys": 0}, "no competition"),
        ({"heads": True, "cache": "window:64"}, "--heads reads plain passes"),
        ({"heads": True, "endpoint": "http://127.0.0.1:9"}, "a server does not allow"),
    ],
)
def test_what_would_spoil_the_ladder_is_refused(options, message, tmp_path):
    with pytest.raises(UsageError, match=message):
        run(language_model(), out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["llama", "gpt2", "windowed"])
def test_the_answers_attention_is_that_of_eager_attention(kind):
    model, ids = language_model(kind), list(range(10, 70))
    branch = Branch(0, 20, (15, 20), 40, [7, 8, 9], [11, 12])
    context = Context(0, ids, [branch], [], [])
    ((_, layers, found),) = answer_attention(model, context, [branch])
    model.set_attn_implementation("eager")
    weights = model(torch.tensor([context.row(branch)[:44]]), output_attentions=True).attentions
    assert layers == [0, 1]
    np.testing.assert_allclose(found, torch.cat(weights)[:, :, -2:].mean(dim=2).detach(), atol=1e-5)


def test_switching_a_head_off_is_zeroing_its_part_of_the_output_projection():
    model, ids = language_model(), torch.arange(10, 30)[None]
    with torch.no_grad():
        whole = model(ids).logits
        with with_heads_off([(1, 0)]):
            ablated = model(ids).logits
        torch.testing.assert_close(model(ids).logits, whole)
        model.model.layers[1].self_attn.o_proj.weight[:, :16] = 0
        torch.testing.assert_close(model(ids).logits, ablated)
    assert not torch.allclose(whole, ablated)


def test_changes_to_attention_nest():
    model, ids = language_model(), torch.arange(10, 30)[None]

    def logits_without(*sets):
        with torch.no_grad(), contextlib.ExitStack() as stack:
            for heads in sets:
                stack.enter_context(with_heads_off(heads))
            return model(ids).logits

    whole = logits_without()
    torch.testing.assert_close(logits_without([(0, 1)], [(1, 0)]), logits_without([(0, 1), (1, 0)]))
    with with_heads_off([(0, 1)]):
        outer = logits_without()
        assert not torch.allclose(logits_without([(1, 0)]), outer)
        torch.testing.assert_close(logits_without(), outer)
    torch.testing.assert_close(logits_without(), whole)


def test_heads_are_chosen_switched_off_and_drawn(monkeypatch, tmp_path):
    llm = save_language_model(tmp_path / "llm", "llama")
    assert run(llm, heads=True, examples=4).heads.empty  # random weights give no right answer to choose heads by
    monkeypatch.setattr(
        "eval_harness.probing.store.Store.is_right", lambda _, curve, row: curve.arm.variant.condition.is_alone
    )
    run(llm, heads=True, examples=4, out=tmp_path / "out")
    found = load_results(tmp_path / "out")
    means = found.heads.groupby(["layer", "head"]).agg({"on_source": "mean", "chosen": "all"})
    assert means["chosen"].tolist() == (means["on_source"] == means["on_source"].max()).tolist()
    assert found.heads.groupby("condition")["on_decoys"].max().eq(0).to_dict() == {
        condition: condition.startswith(("alone", "adjacent")) for condition in found.summary["condition"]
    }
    assert found.ablation["switched_off"].tolist()[:3] == ["none", "chosen", "random 1"]
    assert "not shown to matter more than others" in (tmp_path / "out" / "report.html").read_text()
    assert (tmp_path / "out" / "heads.png").is_file()

    (inner,) = (tmp_path / "out" / "heads").iterdir()
    switched_off = load_results(inner)
    assert switched_off.differences["variant"].unique().tolist() == found.ablation["switched_off"].tolist()[1:]
    logprobs = switched_off.items.query("not control").groupby("variant")["logprob"].sum()
    assert logprobs["base"] == pytest.approx(found.items.query("condition == 'alone'")["logprob"].sum(), abs=1e-3)
    assert logprobs["chosen"] != logprobs["base"]
    monkeypatch.delattr("eval_harness.backends.local.model.LocalModel.score")  # so a repeat scores nothing
    monkeypatch.delattr("eval_harness.backends.backend.Backend.score")
    pd.testing.assert_frame_equal(run(llm, heads=True, examples=4, out=tmp_path / "out").ablation, found.ablation)
