"""A record of code as a row's cells. The miner makes these, and `spread` and `tune` write them to files."""

from typing import Any

LANGUAGE = "code_language"  # the column that marks such a row
BLANK_LINE = "\n\n"


def code_cells(
    language: str, before: str, definition: str, between: str | None, query: str, answer: str
) -> dict[str, Any]:
    """`between` is the text from the definition to the query, or None if the one does not precede the other."""
    context = before + definition + (between or "")
    return {
        "prompt": context + BLANK_LINE + query,
        "completion": answer,
        "evidence": definition,
        "evidence_start": len(before),
        "query_start": len(context),
        "is_elsewhere": between is None,
        LANGUAGE: language,
    }
