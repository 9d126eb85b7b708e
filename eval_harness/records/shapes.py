"""The layouts that public datasets come in. A shape says only which columns differ from the usual ones."""

from collections.abc import Mapping
from dataclasses import dataclass, field

# Each part's usual names, best first. Of those that one string joins with bars, a file may have only one.
USUAL = {
    "context": ("context", "passage|paragraph|document|article|story|text"),
    "question": ("question", "query|question_text", "questions"),
    "answer": ("ground_truth|ground_truths", "answer", "answers|answer_text|target|response"),
    "evidence": ("evidence", "evidence_text|evidence_span"),
    "supporting_facts": ("supporting_facts",),
    "aliases": ("answer_aliases",),
    "answerable": ("answerable",),
    "choices": ("choices", "options", "choice_a"),
    "answer_start": ("answer_start",),
    "evidence_start": ("evidence_start",),
    "evidence_end": ("evidence_end",),
}
# Those that hold lists or mappings, so that a table's text is read as one, and columns such as ctxs.text are joined.
NESTED = {
    *("answers", "answer_aliases", "ground_truths", "outputs", "evidence_span", "supporting_facts"),
    *("ctxs", "contexts", "retrieved_contexts", "reference_contexts", "paragraphs", "passages", "documents"),
    *("ordered_kv_records", "messages", "conversation", "conversations", "haystack_sessions", "sessions"),
}


@dataclass(frozen=True)
class Shape:
    """The part `prompt` holds both the context and the question, and `turns` the answer as well."""

    name: str
    names: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    question_first: bool = False
    needs_every_answer: bool = False  # single words are parts of one answer, and not ways to spell it
    source_is_named: bool = False  # of an answer's many occurrences, it is in a sentence with a name of the question
    marked_by: str | None = None  # a column that it must have, besides those that are read


PLAIN, CODE = Shape("plain columns"), Shape("code")
# The first that fits is taken. SQuAD, HotpotQA and 2Wiki have the usual names.
SHAPES = (
    Shape("RULER", needs_every_answer=True, marked_by="answer_prefix"),
    PLAIN,
    Shape("retrieved passages", {"context": ("ctxs", "paragraphs", "passages", "documents")}),
    Shape(
        "RAGAS",
        {
            "context": ("retrieved_contexts", "contexts", "reference_contexts"),
            "question": ("user_input", *USUAL["question"]),
            "answer": ("reference", *USUAL["answer"]),
        },
    ),
    Shape("chat sessions", {"context": ("haystack_sessions", "sessions")}),
    Shape("keys and values", {"context": ("ordered_kv_records",), "question": ("key",), "answer": ("value",)}),
    Shape("chat messages", {"turns": ("messages", "conversations", "conversation")}),
    Shape(
        "Alpaca",
        {"context": ("input", "context"), "question": ("instruction",), "answer": ("output", "response")},
        question_first=True,
    ),
    Shape("LongBench", {"context": ("context",), "question": ("input",)}),
    Shape("BABILong", {"context": ("input",)}, source_is_named=True),
    Shape("RULER", {"prompt": ("input",), "answer": ("outputs",)}, needs_every_answer=True),
    Shape(
        "prompt and completion",
        {"prompt": ("prompt", "instruction", "input"), "answer": ("completion", "output", *USUAL["answer"])},
    ),
)
