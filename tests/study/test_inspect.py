from dataclasses import replace

import pytest
import torch
from support import learned_task
from transformers import AutoModelForCausalLM

from eval_harness import UsageError, inspect_model

pytestmark = pytest.mark.renders


def test_shares_are_the_models_own_attention(trained, trained_model):
    found = inspect_model(trained_model, {"eval.examples": 24}, progress=False)
    scores = found.shares.groupby("distance")["exact_match"].first()
    assert scores.tolist() == pytest.approx(trained.results["exact_match"].tolist())
    assert (found.seen, scores[found.unseen]) == (3, scores.min())

    model, total = AutoModelForCausalLM.from_pretrained(trained_model), 0
    for ids in learned_task().test_rows(9, range(24), band=[2, 3, 4]).input_ids:
        opening, cue = (max(place for place, token in enumerate(ids) if token == mark) for mark in (17, 19))
        weights = model(torch.from_numpy(ids)[None], output_attentions=True).attentions[1][0, 0].detach()
        total += weights[cue, opening + 1 :][:4] + weights[cue + 1, opening + 2 :][:4]
    shares = found.shares.set_index(["distance", "layer", "head"])
    own = shares.loc[9, 1, 0]
    assert [own["on_right_token"], own["at_offset"]] == pytest.approx(total[[0, own["offset"]]].numpy() / 48, abs=1e-6)
    assert shares["on_right_token"][3].max() > 0.5


def test_the_summary_names_the_head_that_is_most_on_target_at_each_distance(trained_model):
    found = inspect_model(trained_model, {"eval.distances": [3, 9]}, unseen=9, progress=False)
    shares = found.shares.assign(on_right_token=0.12, at_offset=0.12)
    shares.loc[shares.eval("distance == 9 and layer == 1 and head == 1"), "on_right_token"] = 0.87
    assert "layer 1, head 1 puts 0.87 on the right token" in replace(found, results=shares).content().verdicts[1][1]


def test_the_command_draws_its_page(distgen, trained_model, tmp_path):
    status, output, _ = distgen("inspect", trained_model, "eval.distances=0,9", "--unseen", 20, "--out", "seen")
    assert (status, "distance 20 (unseen): exact match" in output) == (0, True)
    assert {"attention.csv", "attention.png", "heads.png", "report.html"} < {
        p.name for p in (tmp_path / "seen").iterdir()
    }
    assert distgen("report", "seen")[0] == 0
    with pytest.raises(UsageError, match="--seen 9: the model's band is 2-4"):
        inspect_model(trained_model, seen=9)
