"""What every encoding must do. Each check compares two ways to the same logits, in a tiny model with random weights."""

import functools
import tempfile
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn

from distgen_hf import DistGenConfig, Encoding, Frame
from distgen_hf.model.encoding import SHORT_ROW, NoEncoding
from distgen_hf.model.modeling_distgen import DistGenLanguageModel, language_model_class

from ...runtime.loading import quiet_libraries
from .contract import Broken, Fault, first_fault, own_members, require_known_names

HOOKS = ("embed", "remember", "transform", "bias", "attend")
TOLERANCE = 1e-3
LENGTH, LONG_LENGTH, PADDING = 14, SHORT_ROW + 40, 5
LONGEST = 4096  # The tokens in the longest row that is checked, where no study says how long its rows are.
WHOLE_ROW = 1024  # Up to this length, every token is a query. In a longer row only a few are, so time is linear.
PAIRED_ROW = 2048  # The longest row that is checked of an encoding which builds a matrix of keys by keys.

_FEWER_QUERIES = (
    "There may be fewer queries than keys, and they need not start at 0. Take distances from `frame.offsets`, and "
    "places from `frame.query_index` or `positions`, never from `arange`. Scale nothing by a tensor's length, or by "
    "the largest or the mean of its distances"
)
_NO_EFFECT = (
    "`frame.offsets` is the query's position minus the key's, so it is 0 or more for every key that is seen: clamping "
    "its negative leaves only zeros. A softmax also ignores what is the same for all keys"
)


def check_encoding(kind: type[Encoding], longest: int = LONGEST, **settings: Any) -> Fault | None:
    """`longest` is the most tokens in a row. `settings` are those of a `DistGenConfig`, such as `encoding_options`."""
    trial = Trial(kind, settings)
    checks: dict[str, Callable[[], None]] = {
        "names": functools.partial(require_known_names, kind, {*HOOKS, "Options", "check", "gate_penalty"}),
        "runs": trial.runs,
        "repeatable": trial.repeatable,
        "causal": trial.causal,
        "effect": trial.effect,
        "rows": trial.rows,
        "queries": trial.queries,
        "cached": trial.cached,
        "padded": trial.padded,
        "blocks": trial.blocks,
        "positions": trial.positions,
        "rotation": trial.rotation,
        "gradients": trial.gradients,
        "saved": trial.saved,
        "long": functools.partial(trial.long, longest),
    }
    if settings.get("attention") == "bidirectional":
        del checks["causal"], checks["cached"]
    with torch.random.fork_rng([]), torch.no_grad(), quiet_libraries():
        return first_fault(kind, checks)


class Trial:
    def __init__(self, kind: type[Encoding], settings: dict[str, Any]) -> None:
        self._kind, self._settings = kind, dict(settings)
        self._needs_positions = self._settings.pop("positions", "sequential") != "sequential"
        self._long = torch.randint(20, (1, LONG_LENGTH), generator=torch.Generator().manual_seed(0))
        self._ids = self._long[0, : 3 * LENGTH].view(3, LENGTH)

    @functools.cached_property
    def model(self) -> DistGenLanguageModel:
        return self._perturbed_model(LONG_LENGTH)

    def runs(self) -> None:
        if not self._logits(self._ids).isfinite().all():
            cause = "`frame.offsets` is 0 for a token itself and negative for later ones, so clamp it before a log"
            raise Broken(
                f"the logits are not finite. Look at {self._named(self._hooks)}. {cause}, a root or a division."
            )

    def repeatable(self) -> None:
        self._require_equal(
            lambda: (self._logits(self._ids), self._logits(self._ids)),
            "the same row gives other logits a second time",
            "Draw random numbers only if `self.training`, change no argument in place, and keep no state between calls",
        )

    def causal(self) -> None:
        half, changed = LENGTH // 2, self._ids.clone()
        changed[:, half:] += 1
        self._require_equal(
            lambda: (self._logits(self._ids)[:, :half], self._logits(changed)[:, :half]),
            "a later token changes earlier logits, so the model can read its answer",
            "An `attend` must apply `frame.mask`, which is True where attention is allowed. A roll or a shift must "
            "bring earlier tokens forward, without wrapping around, and no sum or mean may run over all tokens",
        )

    def effect(self) -> None:
        if issubclass(self._kind, NoEncoding):
            return
        plain = self._new_model(NoEncoding.name, self._settings | {"encoding_options": {}})
        plain.load_state_dict(self.model.state_dict(), strict=False)
        for training in (False, True):
            with self._in_training(training):
                if _gaps(self._logits(self._long), plain(self._long, use_cache=False).logits).max() > TOLERANCE:
                    return
        if not self._hooks:
            raise Broken(f"it has none of the hooks {', '.join(HOOKS)}, so it is the encoding `none`.")
        result = f"{self._named(self._hooks)} changes nothing, so its logits are those of the encoding `none`"
        raise Broken(f"{result}. A hook must return its result. {_NO_EFFECT}.")

    def rows(self) -> None:
        self._require_equal(
            lambda: (self._logits(self._ids)[1:2], self._logits(self._ids[1:2])),
            "a row's logits depend on the other rows of its batch",
            "The first axis is the batch. Check the axes of sums, reshapes and broadcasts",
        )

    def queries(self) -> None:
        keep = torch.tensor([3, 4, LENGTH - 1])
        self._require_equal(
            lambda: (self._logits(self._ids)[:, keep], self._logits(self._ids, logits_to_keep=keep)),
            "the logits change when only some tokens are queries, as in training and testing",
            _FEWER_QUERIES,
        )

    def cached(self) -> None:
        def in_steps(size: int) -> Tensor:
            cache, parts = None, []
            for ids in self._ids.split(size, dim=1):
                output = self.model(ids, cache=cache, use_cache=True)
                cache = output.cache
                parts.append(output.logits)
            return torch.cat(parts, dim=1)

        self._require_equal(
            lambda: (self._logits(self._ids).repeat(2, 1, 1), torch.cat([in_steps(1), in_steps(3)])),
            "the logits change when a row is fed in parts, as in generation",
            f"{_FEWER_QUERIES}. `embed` and `remember` see only the new tokens: read earlier ones from `frame.state`",
        )

    def padded(self) -> None:
        mask = torch.ones_like(self._ids)
        mask[:, :PADDING] = 0
        self._require_equal(
            lambda: (self._logits(self._ids, attention_mask=mask)[:, PADDING:], self._logits(self._ids[:, PADDING:])),
            "padding on the left changes the logits",
            "Use `frame.mask` and no causal mask of your own, positions and no indices, and `frame.real_state`",
        )

    def blocks(self) -> None:
        """An encoding with a threshold may round a few of so many tokens the other way."""
        for ids in (self._ids, self._long):
            self._require_equal(
                lambda ids=ids: (self._logits(ids), self._logits(ids, output_attentions=True)),  # type: ignore[misc]
                "the logits change when attention goes in blocks, or when `frame.eager` asks for its weights",
                f"{_FEWER_QUERIES}. A block has only the keys up to its end",
                share=0.9,
            )

    def positions(self) -> None:
        spread = 3 * torch.arange(LENGTH)[None]
        if self._needs_positions and torch.equal(self._logits(self._ids), self._logits(self._ids, positions=spread)):
            raise Broken("it ignores the positions, so model.positions would do nothing. Use `frame.offsets`.")

    def rotation(self) -> None:
        """A `transform` that multiplies both queries and keys must leave their products, or their angles, relative."""
        if "transform" not in self._hooks:
            return
        (query, key, frame), (_, _, moved) = self._first_transform(0), self._first_transform(LENGTH)
        transform = self.model.model.encoding.transform
        here, there = transform(query, key, frame), transform(query, key, moved)
        adds = any(each.any() for each in transform(0 * query, 0 * key, frame))
        if adds or any(map(torch.equal, here, there)):
            return
        for scale in (nn.Identity(), functools.partial(nn.functional.normalize, dim=-1)):
            before, after = ((scale(queries) @ scale(keys).mT).tril() for queries, keys in (here, there))
            if torch.allclose(before, after, atol=TOLERANCE):
                return
        raise Broken(
            "`transform` is no rotation: the logits change when all positions move by the same amount. Two channels "
            "that turn together need the same angle, so lay the angles out as the channels are paired, in halves or "
            "side by side. Turn queries and keys in the same direction."
        )

    def gradients(self) -> None:
        encoding = self.model.model.encoding
        for name in vars(encoding).keys() - vars(nn.Module()).keys():
            value = getattr(encoding, name)
            held = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else [value]
            if any(isinstance(each, nn.Module) or getattr(each, "requires_grad", False) for each in held):
                kinds = "nn.Parameter, nn.ParameterList or nn.ModuleList"
                raise Broken(f"`self.{name}` is never trained or saved. In `__init__`, make it an {kinds}.")
        with torch.enable_grad(), self._in_training(True):
            self.model(self._ids, labels=self._ids).loss.backward()
        for name, weight in self.model.named_parameters():
            if weight.grad is not None and not weight.grad.isfinite().all():
                cause = (
                    "A mask hides an infinity only from the forward pass, so clamp before a log, a root or a division"
                )
                raise Broken(f"the gradient of {name} is not finite. Look at {self._named(self._hooks)}. {cause}.")
        for name, weight in encoding.named_parameters():
            if weight.requires_grad and weight.grad is None:
                cause = "Look for `.detach()`, `.item()`, `.data` and `torch.tensor(...)`, and use `frame.layer`"
                raise Broken(f"`self.{name}` gets no gradient, so it is never learned. {cause}.")

    def saved(self) -> None:
        with tempfile.TemporaryDirectory() as folder:
            self.model.save_pretrained(folder)
            loaded = type(self.model).from_pretrained(folder)
            self._require_equal(
                lambda: (self._logits(self._ids), loaded(self._ids).logits),
                "the model gives other logits once it is saved and loaded",
                "A tensor that `__init__` makes must be an nn.Parameter. Compute constants where they are used",
                blame=False,
            )

    def long(self, longest: int) -> None:
        """Some faults begin only past a length, such as a scale that grows with the number of keys."""
        model = self._perturbed_model(longest)
        longest = min(longest, PAIRED_ROW) if self._kind.pairs_keys else longest
        ids = torch.randint(20, (1, longest), generator=torch.Generator().manual_seed(0))
        self._require_same_when_cut(model, ids[:, :WHOLE_ROW], every_query=True)
        # Only the last layer can leave queries out, so each takes its turn at being the only one.
        for layer in list(model.model.layers) if longest > WHOLE_ROW else []:
            model.model.layers = nn.ModuleList([layer])
            self._require_same_when_cut(model, ids, every_query=False)

    def _require_same_when_cut(self, model: DistGenLanguageModel, ids: Tensor, *, every_query: bool) -> None:
        """A token must have the logits that it has as the last of its row. In an encoder, the row stays whole."""
        length = ids.shape[1]
        places = torch.tensor(sorted({int(share * (length - 1)) for share in (0.1, 0.3, 0.5, 0.7, 0.9, 0.98, 0.99)}))
        logits = model(ids, use_cache=False, logits_to_keep=0 if every_query else places).logits
        if not logits.isfinite().all():
            problem = f"the logits are not finite in a row of {length:,} tokens"
            raise Broken(f"{problem}. Look at {self._named(self._hooks)}, for what overflows at a large distance.")
        rows = [ids[:, : place + 1] if model.config.causal else ids for place in places]
        alone = [
            model(row, use_cache=False, logits_to_keep=at[None]).logits for row, at in zip(rows, places, strict=True)
        ]
        differ = _gaps(logits[:, places] if every_query else logits, torch.cat(alone, dim=1)) > TOLERANCE
        if differ.sum() > 1:  # An encoding with a threshold may round one of them the other way.
            change = "later tokens change earlier logits" if model.config.causal else "the queries affect one another"
            raise Broken(
                f"in a row of {length:,} tokens, {change}. Look at {self._named(self._hooks)}. {_FEWER_QUERIES}."
            )

    def _perturbed_model(self, length: int) -> DistGenLanguageModel:
        """No weight keeps its first value, so that one that starts at zero shows too."""
        model = self._new_model(self._kind.name, self._settings, length)
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
        return model

    def _new_model(self, encoding: str, settings: dict[str, Any], length: int = LONG_LENGTH) -> DistGenLanguageModel:
        torch.manual_seed(0)
        config = DistGenConfig(encoding=encoding, max_position_embeddings=length, **settings)
        return language_model_class(config.attention)(config).eval()

    def _first_transform(self, shift: int) -> tuple[Tensor, Tensor, Frame]:
        """Give what `transform` is first called with, when positions start at `shift`."""
        encoding = self.model.model.encoding
        with mock.patch.object(encoding, "transform", wraps=encoding.transform) as transform:
            self._logits(self._ids, positions=shift + torch.arange(LENGTH)[None])
        return transform.call_args_list[0].args

    def _logits(self, ids: Tensor, **inputs: Any) -> Tensor:
        return self.model(ids, use_cache=False, **inputs).logits

    @contextmanager
    def _in_training(self, training: bool) -> Iterator[None]:
        self.model.train(training)
        try:
            yield
        finally:
            self.model.eval()

    @property
    def _hooks(self) -> list[str]:
        return [hook for hook in HOOKS if hook in own_members(self._kind)]

    def _named(self, hooks: list[str]) -> str:
        return " and ".join(f"`{hook}`" for hook in hooks or ["__init__"])

    def _require_equal(
        self, both: Callable[[], tuple[Tensor, Tensor]], problem: str, cause: str, share: float = 1, blame: bool = True
    ) -> None:
        """The logits must agree at this `share` of the tokens. A hook is blamed if they do without it."""

        def agree() -> bool:
            return bool(_gaps(*both()).quantile(share) <= TOLERANCE)

        try:
            if agree():
                return
        except (RuntimeError, IndexError) as error:
            problem += f", or cannot be had: {' '.join(str(error).split())[:160].rstrip('.')}"
        suspects = [hook for hook in self._hooks if blame and self._holds_without(hook, agree)] or self._hooks
        if "remember" in self._hooks and "remember" not in suspects:  # the others may only pass its fault on
            suspects.append("remember")
        raise Broken(f"{problem}. Look at {self._named(suspects if blame else [])}. {cause}.")

    def _holds_without(self, hook: str, holds: Callable[[], bool]) -> bool:
        encoding = self.model.model.encoding
        setattr(encoding, hook, types.MethodType(getattr(Encoding, hook), encoding))
        try:
            return holds()
        except Exception:  # another hook needs this one
            return False
        finally:
            delattr(encoding, hook)


def _gaps(one: Tensor, other: Tensor) -> Tensor:
    return (one - other).abs().amax(dim=-1).nan_to_num(torch.inf).clamp(max=1e9).flatten()
