"""The model's settings."""

import copy
import dataclasses
import difflib
import typing
import warnings
from typing import Any, Literal

from transformers import PreTrainedConfig
from transformers.activations import ACT2CLS
from transformers.utils.versions import require_version

from .absolute import Learned, Sinusoidal
from .alibi import Alibi
from .cope import Cope
from .encoding import ENCODINGS, Encoding, NoEncoding
from .fire import Fire
from .forgetting import Forgetting
from .hard_alibi import HardAlibi
from .hybrid import SEPARATOR, LayerPlan, encoding_names, plan_layers
from .latest import Latest
from .options import OptionError, UnknownName, checked, require, suggest
from .path import Householder
from .positions import POSITIONS, Positions, Sequential
from .relative import Relative
from .rerope import ReRope
from .rope import Rope
from .scalable_softmax import ScalableSoftmax
from .scale_invariant import ScaleInvariant
from .sinks import Sinks
from .stick_breaking import StickBreaking
from .t5 import T5Bias
from .threshold import ThresholdRelative

# Those who load this file as remote code never see the package's own requirements.
require_version("transformers>=5.27", "distgen models need it. Run: pip install -U transformers")

# Importing an encoding registers it, and makes transformers copy its file with the model.
BUILT_IN_ENCODINGS = (
    *(NoEncoding, Sinusoidal, Learned, Relative, T5Bias, Rope, Alibi),
    *(HardAlibi, Fire, Cope, Forgetting, Householder, StickBreaking, ThresholdRelative, Latest),
    *(ScalableSoftmax, ScaleInvariant, ReRope, Sinks),
)
# A model has the earliest format whose readers know all of its settings.
FORMAT_OF_WINDOWS = 2  # and of convolutions
FORMAT_VERSION = FORMAT_OF_GROUPED_QUERIES = 4
# Settings of other transformers models, which would do nothing here, and what to use instead.
_FOREIGN = {
    "rope_theta": "Use encoding_options={'base': ...}.",
    "rope_parameters": "Use encoding_options={'base': ..., 'fraction': ...}.",
    "rope_scaling": "Use encoding_options={'scaling': ..., 'factor': ...}, or train with positions='skip'.",
    "sliding_window": "Use window=..., which may be a list with one for each layer.",
}


class DistGenConfig(PreTrainedConfig):
    """A small transformer with any positional encoding. Bad settings raise a `ValueError` that names the key."""

    model_type = "distgen"
    keys_to_ignore_at_inference = ["cache"]

    vocab_size: int = 23
    hidden_size: int = 64  # The width of the model, which is the size of each token's hidden state.
    num_hidden_layers: int = 2  # The number of transformer layers.
    num_attention_heads: int = 4  # The number of attention heads in each layer. It must divide hidden_size.
    # The number of groups of heads that share their keys and values. By default each head has its own.
    num_key_value_heads: int | None = None
    intermediate_size: int | None = None  # The width of the MLP in each layer. The default is four times hidden_size.
    # The longest row that the model is built for, which a study sets from its task. It is a limit only with the
    # encoding `learned` or with `randomized` positions.
    max_position_embeddings: int = 256
    encoding: str = "rope"  # The name of the positional encoding, or one for each layer, as in rope/rope/none.
    # The options of the encoding, as in {base: 500}. With several encodings, they go under each one's name.
    encoding_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    # How many of the latest tokens attention sees, as one number or a list by layer. With 0 it sees all.
    window: int | list[int] = 0
    # The width of a short causal convolution that is added to attention's input, as one number or a list by layer. With
    # 0 there is none.
    convolution: int | list[int] = 0
    # How tokens are numbered for the encoding: `sequential`, `randomized`, `skip` or `zigzag`.
    positions: str = "sequential"
    # The options of the way of numbering tokens that model.positions names, as in {max_jump: 64}.
    position_options: dict[str, Any] = dataclasses.field(default_factory=dict)
    # Whether a token sees only earlier ones, or all. The default is bidirectional for a length task or an encoder's
    # class, and otherwise causal.
    attention: Literal["causal", "bidirectional"] | None = None
    # Whether the layer norm comes before each attention and MLP, or after its sum with the residual stream.
    norm: Literal["pre", "post"] = "pre"
    scale_embeddings: bool = False  # Whether token embeddings are multiplied by the square root of hidden_size.
    hidden_act: str = "gelu"  # The activation function of the MLP, by its name in transformers.
    dropout: float = 0.0  # The dropout rate on the embeddings, and on the output of each attention and MLP.
    initializer_range: float = 0.08  # The standard deviation of the random weights that training starts from.
    use_cache: bool = True
    tie_word_embeddings: bool = False  # Whether the output head shares its weights with the embeddings.
    bos_token_id: int | None = None
    eos_token_id: int | None = None
    pad_token_id: int | None = None
    trained_on: dict[str, Any] | None = None  # the run's settings, where a study made this model
    format_version: int = 1

    def __post_init__(self, **kwargs: Any) -> None:
        # transformers stores any unknown keyword, which would hide a misspelt one.
        for key, value in kwargs.items():
            if key in _FOREIGN and value is not None:
                warnings.warn(f"a distgen model ignores {key}. {_FOREIGN[key]}", stacklevel=4)
            elif close := difflib.get_close_matches(key, DistGenConfig.__annotations__, n=1, cutoff=0.85):
                raise OptionError(key, f"unknown setting. Did you mean '{close[0]}'?")
        self.check()
        super().__post_init__(**kwargs)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **kwargs: Any) -> Any:
        """An earlier format may hold `num_key_value_heads`, which meant nothing to its weights."""
        version = config_dict.get("format_version")
        if isinstance(version, int) and version < FORMAT_OF_GROUPED_QUERIES:
            config_dict = config_dict | {"num_key_value_heads": None}
        return super().from_dict(config_dict, **kwargs)

    def to_dict(self) -> dict[str, Any]:
        """Leave out num_key_value_heads if it is unset, since peft takes its mere presence for a number."""
        settings = super().to_dict()
        return {key: value for key, value in settings.items() if (key, value) != ("num_key_value_heads", None)}

    @property
    def causal(self) -> bool:
        return self.attention != "bidirectional"

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def heads_per_group(self) -> int:
        """The number of heads that share one set of keys and values."""
        return self.num_attention_heads // (self.num_key_value_heads or self.num_attention_heads)

    @property
    def trained_length(self) -> int:
        """The tokens in a training row. A study's `max_position_embeddings` may be that of its longer tests."""
        trained = self.trained_on or {}
        lengths = (trained.get(section, {}).get("context_length") for section in ("train", "task"))
        return next(filter(None, lengths), self.max_position_embeddings)

    @property
    def position_limit(self) -> int:
        """The number of rows that a table of positions needs."""
        return self.numbering().limit

    @property
    def longest_row(self) -> int | None:
        """The longest row that these weights can read, if there is such a limit."""
        return self.position_limit if self.has_table else self.numbering().longest_row

    @property
    def has_table(self) -> bool:
        return any(encoding.has_table for encoding in self.encoding_classes())

    def encoding_classes(self) -> list[type[Encoding]]:
        return [ENCODINGS[name] for name in encoding_names(self.encoding)]

    def layer_plans(self) -> list[LayerPlan]:
        return plan_layers(self.num_hidden_layers, self.encoding, self.window, self.convolution)

    def for_encoding(self, name: str) -> "DistGenConfig":
        """Give the config that one of several encodings sees.

        It has that one's layers alone, so that no weight is idle.
        """
        if name == self.encoding:
            return self
        own = copy.copy(self)
        own.num_hidden_layers = sum(plan.encoding == name for plan in self.layer_plans())
        own.encoding = name
        own.encoding_options = checked(f"encoding_options.{name}", self.encoding_options.get(name, {}), dict)
        return own

    def numbering(self) -> Positions:
        return POSITIONS[self.positions](self)

    def check(self) -> None:
        """Bring names to their plain spelling, and refuse what cannot work."""
        if isinstance(self.format_version, int) and self.format_version > FORMAT_VERSION:
            problem = f"this model has format {self.format_version}, and this release reads up to {FORMAT_VERSION}"
            raise OptionError("format_version", f"{problem}. Upgrade distgen-hf.")
        for key, annotation in DistGenConfig.__annotations__.items():
            if not key.endswith("_token_id"):
                setattr(self, key, checked(key, getattr(self, key), typing.cast(Any, annotation)))
        self._check_shape()
        self._check_layers()
        for encoding in self.encoding_classes():
            self._check_encoding(encoding)
        self._check_positions()

    def _check_shape(self) -> None:
        if self.intermediate_size is None:
            self.intermediate_size = 4 * self.hidden_size
        sizes = ("vocab_size", "hidden_size", "num_hidden_layers", "num_attention_heads", "intermediate_size")
        for key in (*sizes, "max_position_embeddings", "initializer_range"):
            require(getattr(self, key) > 0, key, getattr(self, key), "above 0")
        heads = self.num_attention_heads
        multiple = f"a multiple of num_attention_heads ({heads})"
        require(self.hidden_size % heads == 0, "hidden_size", self.hidden_size, multiple)
        if (groups := self.num_key_value_heads) is not None:
            divisor = f"a divisor of num_attention_heads ({heads})"
            require(groups > 0 and heads % groups == 0, "num_key_value_heads", groups, divisor)
            self.format_version = FORMAT_OF_GROUPED_QUERIES
        require(0 <= self.dropout < 1, "dropout", self.dropout, "at least 0 and below 1")
        if self.hidden_act not in ACT2CLS:
            raise UnknownName("hidden_act", f"unknown value {self.hidden_act!r}. {suggest(self.hidden_act, ACT2CLS)}")

    def _check_layers(self) -> None:
        names = [ENCODINGS.find(name).name for name in self.encoding.split(SEPARATOR)]
        self.encoding = SEPARATOR.join(names)
        plans = self.layer_plans()
        if len(set(names)) == 1:
            self.encoding = names[0]
        elif unknown := sorted(self.encoding_options.keys() - set(names)):
            problem = f"the options of several encodings go under their names, as in {{{names[0]}: {{...}}}}."
            raise OptionError(f"encoding_options.{unknown[0]}", problem)
        for key in ("window", "convolution"):
            if any(getattr(plan, key) for plan in plans):
                require(self.causal, key, getattr(self, key), "0 with bidirectional attention")
                self.format_version = max(self.format_version, FORMAT_OF_WINDOWS)

    def _check_encoding(self, encoding: type[Encoding]) -> None:
        is_alone = encoding.name == self.encoding
        own = self.for_encoding(encoding.name)
        try:
            options = encoding.parse_options(own.encoding_options)
        except OptionError as error:
            raise error.under("encoding_options" if is_alone else f"encoding_options.{encoding.name}") from None
        if encoding.causal_only and not self.causal:
            both = ", ".join(name for name, other in ENCODINGS.items() if not other.causal_only)
            problem = f"'{encoding.name}' is defined for causal attention only"
            raise OptionError("encoding", f"{problem}. Set attention to 'causal', or use one of: {both}.")
        if encoding.embed is not Encoding.embed and not is_alone:
            problem = f"'{encoding.name}' changes the embeddings, which all layers share"
            raise OptionError("encoding", f"{problem}, so it cannot be that of only some. Use it alone.")
        encoding.check(own, options)

    def _check_positions(self) -> None:
        positions = POSITIONS.find(self.positions)
        self.positions = positions.name
        try:
            limit = self.position_limit
        except OptionError as error:
            raise error.under("position_options") from None
        if positions is Sequential:
            return
        if not any(encoding.reads_positions for encoding in self.encoding_classes()):
            readers = ", ".join(name for name, other in ENCODINGS.items() if other.reads_positions)
            problem = f"'{self.positions}' would do nothing, since encoding '{self.encoding}' reads no positions"
            raise OptionError("positions", f"{problem}. Use 'sequential', or one of: {readers}.")
        context = self.max_position_embeddings
        require(limit > context, "position_options.max_position", limit, f"above the longest row ({context})")
