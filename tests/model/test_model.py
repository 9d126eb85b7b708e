import json
from dataclasses import dataclass

import pytest
import torch
from support import BUILT_IN, perturbed_model, random_ids
from torch import nn
from transformers import AutoConfig, AutoModelForCausalLM, StaticCache

from distgen_hf import ENCODINGS, DistGenConfig, DistGenForCausalLM, Encoding, register_encoding

IDS = random_ids()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"encodng": "rope"}, "Did you mean 'encoding'"),
        ({"encoding": "rop"}, "Did you mean 'rope'"),
        ({"encoding": "none", "positions": "skip"}, "would do nothing"),
        ({"encoding": "alibi", "encoding_options": {"base": 10}}, "encoding_options.base.*takes none"),
        ({"encoding_options": {"base": "ten"}}, "must be a number"),
        ({"encoding_options": {"fraction": 0.01}}, "no pair"),
        ({"position_options": {"max_jump": 3}}, "position_options.max_jump"),
        ({"positions": "randomized", "max_position_embeddings": 2048}, "above the longest row"),
        ({"hidden_size": 30}, "multiple of num_attention_heads"),
        ({"hidden_size": 12}, "needs an even"),
        ({"num_hidden_layers": True}, "whole number"),
        ({"format_version": 99}, "Upgrade"),
    ],
)
def test_a_bad_config_is_a_value_error_that_names_the_fix(settings, message):
    with pytest.raises(ValueError, match=message):
        DistGenConfig(**settings)


def test_names_take_any_spelling_and_an_int_serves_as_a_float():
    assert DistGenConfig(encoding="NoPE", dropout=0).encoding == "none"
    assert DistGenConfig(encoding="RoPE", encoding_options={"base": 500}).encoding == "rope"
    assert type(AutoModelForCausalLM.from_config(AutoConfig.for_model("distgen"))) is DistGenForCausalLM


@pytest.mark.parametrize("encoding", BUILT_IN)
def test_an_encoding_reads_positions_if_it_says_so(encoding):
    model = perturbed_model(encoding)
    same = torch.equal(model(IDS).logits, model(IDS, position_ids=2 * torch.arange(14)[None]).logits)
    assert same != ENCODINGS[encoding].reads_positions


@pytest.mark.parametrize(
    ("encoding", "positions", "change"),
    [
        ("rope", "sequential", {"encoding_options": {"base": 50}}),
        ("rope", "sequential", {"encoding_options": {"fraction": 0.5}}),
        ("t5", "sequential", {"encoding_options": {"max_distance": 20}}),
        ("t5", "sequential", {"encoding_options": {"num_buckets": 8}}),
        ("rope", "sequential", {"hidden_act": "relu"}),
        ("rope", "sequential", {"dropout": 0.2}),
        ("rope", "randomized", {"position_options": {"max_position": 64}}),
        ("rope", "skip", {"position_options": {"probability": 0.5}}),
        ("rope", "skip", {"position_options": {"max_jump": 2}}),
        ("rope", "skip", {"position_options": {"max_position": 33}}),
        ("rope", "zigzag", {"position_options": {"back_probability": 0.5}}),
    ],
)
def test_every_option_changes_the_logits(encoding, positions, change):
    ids = random_ids(8, 32)
    plain, changed = (perturbed_model(encoding, positions, **more).train()(ids).logits for more in ({}, change))
    assert not torch.allclose(plain, changed)


def test_labels_are_shifted_once():
    labels = torch.full_like(IDS, -100)
    labels[:, 6] = IDS[:, 6]
    output = perturbed_model()(IDS, labels=labels)
    torch.testing.assert_close(output.loss, nn.functional.cross_entropy(output.logits[:, 5], IDS[:, 6]))


@pytest.mark.parametrize("keep", [3, torch.tensor([11, 12, 13]), torch.tensor([-3, -2, -1]), torch.arange(14) > 10])
def test_logits_to_keep_takes_the_forms_that_transformers_takes(keep):
    model = perturbed_model()
    torch.testing.assert_close(model(IDS, logits_to_keep=keep).logits, model(IDS).logits[:, -3:])


def test_the_old_name_of_the_cache_still_works_and_a_static_cache_is_refused():
    model = perturbed_model()
    continued = model(IDS[:, 9:], past_key_values=model(IDS[:, :9]).cache).logits
    torch.testing.assert_close(continued, model(IDS).logits[:, 9:])
    with pytest.raises(ValueError, match="DynamicCache"):
        model(IDS, cache=StaticCache(model.config, max_cache_len=20))


@pytest.mark.parametrize(("encoding", "positions"), [("learned", "sequential"), ("rope", "randomized")])
def test_a_row_past_the_positions_is_a_clear_error(encoding, positions):
    with pytest.raises(ValueError, match="a row of 33 tokens"):
        perturbed_model(encoding, positions)(random_ids(1, 33))


def test_randomized_positions_are_sorted_and_stored():
    numbering = perturbed_model("rope", "randomized").config.numbering()
    first, second = numbering.draw(4, 10, False), numbering.draw(4, 10, False)
    assert (first.diff() > 0).all()
    assert first.max() < 2048
    assert not torch.equal(first, second)
    assert numbering.fixed(5, False)[0, :5].tolist() == [178, 201, 233, 263, 396]  # saved models depend on these
    other = perturbed_model("rope", "randomized", position_options={"seed": 1}).config.numbering()
    assert not torch.equal(other.fixed(5, False), numbering.fixed(5, False))


def test_skip_jumps_in_training_only_and_stays_in_the_table():
    model = perturbed_model("learned", "skip", position_options={"max_position": 300, "probability": 0.1})
    drawn = model.config.numbering().draw(500, 32, False, torch.Generator().manual_seed(0))
    assert (drawn.diff() >= 1).all()
    assert drawn.max() == 299
    assert (drawn[:, :4].diff() > 1).float().mean() == pytest.approx(0.1, abs=0.03)
    assert torch.equal(model(IDS).logits, model(IDS, positions=torch.arange(14)[None]).logits)


def test_zigzag_jumps_back_as_often_and_as_far_as_it_is_told():
    options = {"probability": 1e-9, "back_probability": 0.1, "max_back": 4}
    numbering = perturbed_model("rope", "zigzag", position_options=options).config.numbering()
    steps = numbering.draw(500, 32, False, torch.Generator().manual_seed(0)).diff()
    assert steps.unique().tolist() == [-3, -2, -1, 0, 1]
    assert (steps < 1).float().mean() == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("back_probability", [0.01, 0.3, 1])
def test_zigzag_stays_in_the_table_and_out_of_the_tests(back_probability):
    options = {"max_position": 300, "probability": 0.1, "back_probability": back_probability, "max_back": 40}
    model = perturbed_model("learned", "zigzag", position_options=options)
    drawn = model.config.numbering().draw(500, 32, False, torch.Generator().manual_seed(0))
    assert 0 <= drawn.min() < drawn.max() < 300
    assert torch.equal(model(IDS).logits, model(IDS, positions=torch.arange(14)[None]).logits)


@pytest.fixture
def gated():
    @register_encoding("gated")
    class Gated(Encoding):
        """Reads the layer's input, and keeps a state in the cache."""

        reads_positions = False

        def __init__(self, config):
            super().__init__(config)
            self.gate = nn.Linear(config.hidden_size, config.num_attention_heads)

        def remember(self, hidden, layer):
            return nn.functional.logsigmoid(self.gate(hidden)).mT[..., None]

        def bias(self, query, key, frame):
            total = frame.state[..., 0].cumsum(-1)
            return total.take_along_dim(frame.query_index[:, None], dim=-1)[..., None] - total[:, :, None]

    return perturbed_model("gated")


def test_an_encoding_can_keep_its_own_state_through_beam_search(gated):
    options = {"max_new_tokens": 8, "num_beams": 3, "do_sample": False}
    assert torch.equal(gated.generate(IDS, **options), gated.generate(IDS, use_cache=False, **options))


def test_a_plug_in_that_cannot_travel_loads_here_and_does_not_pretend_to_be_portable(gated, tmp_path):
    gated.save_pretrained(tmp_path)
    assert torch.equal(AutoModelForCausalLM.from_pretrained(tmp_path)(IDS).logits, gated(IDS).logits)
    assert "auto_map" not in json.loads((tmp_path / "config.json").read_text())
    with pytest.raises(ValueError, match="outside any function"):
        gated.push_to_hub("someone/model")


def test_a_buffer_that_would_not_survive_loading_is_refused():
    @register_encoding("fragile")
    class Fragile(Encoding):
        def __init__(self, config):
            super().__init__(config)
            self.register_buffer("slopes", torch.ones(3), persistent=False)

    with pytest.raises(ValueError, match="slopes"):
        perturbed_model("fragile")


def test_a_plug_ins_own_check_of_an_option_names_that_option():
    @register_encoding("picky")
    class Picky(Encoding):
        @dataclass(frozen=True)
        class Options:
            scale: float = 1.0
            power: float = 1.0

            def __post_init__(self):
                if self.power > 2:
                    raise ValueError("power must be at most 2")

    with pytest.raises(ValueError, match=r"encoding_options.power: power must be at most 2"):
        DistGenConfig(encoding="picky", encoding_options={"scale": 2, "power": 3})


def test_a_name_cannot_be_taken_over():
    with pytest.raises(ValueError, match="taken"):
        register_encoding("rope")(type("Mine", (Encoding,), {}))
