"""What a back end is: a way to reach one model, and to have it score rows."""

import contextlib
import functools
import hashlib
import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal, Self

import torch

from distgen_hf.model.options import Component, Registry

from ..analysis.probes import SCORED
from ..changes.change import ModelChange
from ..errors import UsageError
from ..flags import Flags
from ..keywords import flag
from ..runtime.loading import load_tokenizer
from ..storage.manifests import ProbeManifest
from ..text.messages import Request
from ..text.rows import Branch, Context
from ..text.tokens import Tokens
from .budget import Budget


@dataclass(frozen=True)
class Score:
    """Rows that are `unfinished` or an `error` do not count, and are tried again when the command is repeated.

    Only a search for the longest row has `over_limit`, for a row that the server refused or cut.
    """

    status: Literal["ok", "unverified", "over_limit", "unfinished", "error"]
    exact_match: bool | None = None
    logprob: float | None = None  # summed over the answer's tokens
    token_accuracy: float | None = None
    output: str | None = None  # what a server generated
    error: str | None = None
    prediction: str | None = None  # the model's answer, without any thinking
    more: Mapping[str, Any] = field(default_factory=dict)  # columns of the back end's own

    def __post_init__(self) -> None:
        if self.status in SCORED and self.exact_match is None:
            raise TypeError(f"a score of status {self.status!r} needs its exact_match")

    def fields(self) -> dict[str, Any]:
        always = ("status", "exact_match", "logprob")
        columns = {key: value for key, value in vars(self).items() if key != "more"} | dict(self.more)
        return {key: value for key, value in columns.items() if key in always or value is not None}


# A context is the tokens that several rows share, and each of its `branches` is one row: see text/rows.py.
Work = Sequence[tuple[Context, list[int]]]  # contexts, each with the indices of the branches to score
Scores = Iterable[list[tuple[int, int, Score]]]  # batches of (context.number, the branch's index, its score)


class Backend(Component):
    """One model behind one back end.

    The constructor finds out all that it can without weights or requests, so that bad input is refused early and a
    finished probe calls no model. `prepare` and `score` are called only inside `with backend.opened()`.
    """

    chosen_by: ClassVar[str | None] = None  # the option that selects this back end; None for the default one
    pace_options: ClassVar[tuple[str, ...]] = ()  # those that cannot change a score, and so may change in a folder
    gives_logprobs: ClassVar[bool] = False
    trial_rows: ClassVar[int] = 0  # how many times `prepare` may send a curve's longest row
    sees_weights: ClassVar[bool] = True  # False if the model may change while its `identity` stays the same

    class Options(Flags):
        """Each is a keyword of `eval_harness.probe`, and needs a flag in cli/probe_flags.py."""

        tokenizer: Any = None
        revision: str | None = None
        trust_remote_code: bool = False
        chat: bool = False

    def __init__(self, label: str, source: Any, options: Any, device: torch.device) -> None:
        self.label = label  # the model's name in tables and figures; never a local path
        self.source = source  # a Hub id, a folder, a model in memory, or a server's name for its model
        self.options, self.device = options, device
        self.limit: int | None = None  # the longest row that the model reads, if that is known
        self.window: int | None = None  # the tokens that some of its layers are confined to
        # All that decides its scores besides the rows. It is saved, and a folder refuses any change in it.
        own = options.model_dump(exclude={*Backend.Options.model_fields, *self.pace_options})
        self.identity: dict[str, Any] = {"source_sha256": hashlib.sha256(str(source).encode()).hexdigest()[:16]}
        self.identity["backend_options"] = own
        self.may_be_patched = False  # True if hooks or patches, which `identity` cannot show, may change its scores
        self.weights: object = object()  # the same object for back ends that share what they load
        self.stand_in: str | None = None  # the tokenizer that counts for the model's own, if that is unknown
        self.is_remote = False  # True for a server on another machine, where tokens may cost money
        self.budget = Budget()
        self.sent_tokens = 0  # of all prompts so far, retries and trials included, if the back end counts them
        self.seeks_limit = False  # if True, a row that is too long for a server is a result, and halts nothing
        self.tokens = self.load_tokens()

    @classmethod
    def for_model(cls, source: Any, options: Any, held: ProbeManifest, budget: Budget | None) -> type["Backend"]:
        """Pick among the back ends that one option selects. Without a budget, no server may be asked anything."""
        return cls

    @classmethod
    def needs_one_process(cls, options: Any) -> str | None:
        """The option that keeps the processes of a launcher from each scoring some of the contexts, if any does."""
        return cls.chosen_by

    def origin(self) -> tuple[str, str | None]:
        """Where the model's own tokenizer is, and its revision."""
        name = self.source if isinstance(self.source, str) else getattr(self.source, "name_or_path", "")
        return name, self.options.revision

    def load_tokens(self) -> Tokens:
        """Load the tokenizer that `--tokenizer` names, or else the model's own."""
        options = self.options
        origin, revision = self.origin()
        tokenizer = origin if options.tokenizer is None else options.tokenizer
        if tokenizer == "":
            raise UsageError(f"{self.label} was not loaded from anywhere, so pass its tokenizer too, as tokenizer=...")
        revision = revision if str(tokenizer) == origin else None
        try:
            loaded = load_tokenizer(tokenizer, revision=revision, trust_remote_code=options.trust_remote_code)
        except UsageError as error:
            hint = "" if options.tokenizer else " Rows are built in the model's tokens: name them with --tokenizer."
            raise UsageError(f"{error}{hint}") from None
        return Tokens(loaded, chat=options.chat, name=self.label)

    def with_changes(self, changes: Sequence[ModelChange]) -> Self:
        """Give the same model with these changes made to it. The two share their weights."""
        if changes:
            raise UsageError(f"{flag(changes[0].key)} changes a model in this process, which {self.label} is not.")
        return self

    def share_weights(self, others: Iterable["Backend"]) -> None:
        """Use the weights of any of these that loads the same."""

    @contextlib.contextmanager
    def kept_loaded(self) -> Iterator[None]:
        """Once weights are loaded, keep them for the back ends that share them, until the block ends."""
        yield

    def check_rows(self, contexts: Sequence[Context]) -> None:
        """Raise a `UsageError` if these could not be scored."""

    def require_room(self) -> None:
        """Raise a `UsageError` if the model would not fit into memory, with the rows that were checked."""

    def describe_memory(self) -> str | None:
        return None

    @functools.cached_property
    def needs_all_ranks(self) -> bool:
        """Whether the model is sharded over a launch's processes, which must then all score the same rows."""
        return False

    def prompt(self, context: Context, branch: Branch) -> str | list[int] | Request:
        """What the model is given of a row."""
        return context.row(branch)[: branch.answer_start]

    def new_tokens(self, branch: Branch) -> int:
        """The most that are generated for a row, thinking aside."""
        return 0

    def cached_tokens(self, work: Work) -> int:
        """Count the prompt tokens that a server's prefix cache could serve, in the order in which they are sent."""
        return 0

    def refused_parameters(self) -> list[str]:
        """What `prepare` found that it must do without."""
        return []

    def may_penalize_repeats(self) -> bool:
        """Whether the server may apply a repeat penalty that no request can switch off."""
        return False

    @contextlib.contextmanager
    def opened(self) -> Iterator[None]:
        """Load the weights, or connect, and let go of them afterwards."""
        yield

    def facts(self) -> dict[str, str]:
        """The device and dtype, for the report's footer."""
        return {"device": f"the back end {self.name}", "dtype": ""}

    def prepare(self, context: Context) -> str:
        """Get ready for a curve, given its farthest context. Returns the end of the sentence "Scored by ..."."""
        return f"the back end {self.name}"

    def logprob_tolerance(self) -> float:
        """How far a row's log-probability may move when the same model scores it again."""
        return math.inf

    def score(self, work: Work) -> Scores:
        """Yield a score for each index of each context, in any order. Each batch is saved as it arrives."""
        raise NotImplementedError


BACKENDS = Registry("backend", Backend)
register_backend = BACKENDS.register
