"""Which distances a user's records contain."""

import os
import shlex
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd

from distgen_hf.tasks.distances import MAX_CONTEXT_LENGTH

from ..corpus.columns import Columns
from ..corpus.distances import measure
from ..corpus.record import STATUSES, Record
from ..corpus.sample import Sample
from ..corpus.sources import Data
from ..errors import UsageError
from ..metrics.histogram import band_of, distances_to_probe, never_seen
from ..probes.layouts.layout import LAYOUTS
from ..probes.options import ProbeOptions
from ..probes.plan import DEFAULT_CONTEXT
from ..probes.selection import fitting_records
from ..progress import progress_bars
from ..report.audit import draw_audit
from ..report.excerpts import marked
from ..runtime.loading import load_tokenizer, tokenizer_names
from ..storage.atomic import StrPath
from ..storage.folder import Manifest, OutputFolder, output_folder, package_versions
from ..storage.records import differences
from ..storage.tables import as_csv
from ..text.counting import TokenCounter
from ..text.tokens import Tokens

EXAMPLE_MARGIN = 120  # characters that the example keeps at each end of a long stretch
_PROBLEM_COLUMNS = ["file", "record", "place", "status", "question", "answer"]


@dataclass(frozen=True, repr=False)
class Audit:
    folder: Path | None  # None where nothing was written
    manifest: dict[str, Any]  # with the findings: `band`, `never_seen`, `command`, and each file's counts in `files`
    distances: pd.DataFrame  # record, distance, status
    against: pd.DataFrame | None  # the same for the second file
    problems: pd.DataFrame  # the records whose status is not `ok`, with their place, question and answer

    def __repr__(self) -> str:
        return f"Audit({str(self.folder)!r}, {len(self.distances)} records, band {self.manifest['band']})"


def audit(
    data: StrPath,
    *,
    tokenizer: Any,
    against: StrPath | None = None,
    context_length: int | None = None,
    out: StrPath | None = None,
    progress: bool = True,
    split: str | None = None,
    against_split: str | None = None,
    subset: str | None = None,
    context_column: str | None = None,
    question_column: str | None = None,
    answer_column: str | None = None,
    evidence_column: str | None = None,
    question_first: bool = False,
    trust_remote_code: bool = False,
) -> Audit:
    """Measure the distance from the end of each record's source to its question.

    Args:
        data: A JSONL, JSON, CSV, TSV or Parquet file, a `datasets` folder or a Hub id.
        tokenizer: A Hub id, a folder or a tokenizer.
        against: More records, such as those of production, to compare with the band of `data`.
        context_length: Within which distances that are never seen are reported. By default 1024, or the power of
            two that holds the band, and at most the tokenizer's limit.
        out: Where to write the tables and the report. By default nothing is written.
        progress: Whether to show progress on standard error.

    The other arguments are the flags of `distgen audit`, which docs/data.md describes.
    """
    if context_length is not None and not 0 < context_length <= MAX_CONTEXT_LENGTH:
        raise UsageError(f"--context-length {context_length}: must be from 1 to {MAX_CONTEXT_LENGTH:,}.")
    if against_split and against is None:
        against = data
    columns = Columns(context=context_column, question=question_column, answer=answer_column, evidence=evidence_column)
    columns = replace(columns, question_first=question_first)
    sets = [Data(os.fspath(data), columns, split, subset)]
    if against is not None:
        same = os.fspath(against) == os.fspath(data)
        sets.append(Data(os.fspath(against), replace(columns, optional=True), against_split, subset if same else None))
    origin, name = tokenizer_names(tokenizer)
    loaded = load_tokenizer(tokenizer, trust_remote_code=trust_remote_code)
    counter = TokenCounter(loaded, name)
    subject = {"name": " against ".join(each.name for each in sets), "tokenizer": name}
    subject["vocabulary_sha256"] = counter.fingerprint()

    with progress_bars(progress) as bars, output_folder(out, "audit") as folder, folder.locked(bars.say):
        sources = [each.identity() for each in sets] if folder.kept else []
        _refuse_another_audit(folder, subject, sources, sets[0])
        with folder.attempt(subject | {"sources": sources}):
            sample = Sample(seed=0)
            found = [measure(each, counter, bars, sample if each is sets[0] else None) for each in sets]

        band = band_of(found[0].counts)
        length = context_length or min(max(DEFAULT_CONTEXT, 1 << band[1].bit_length()), loaded.model_max_length)
        facts: Manifest = {"band": band, "context_length": length, "never_seen": never_seen(found[0].counts, length)}
        facts["files"] = [
            each.summary(records.name, band) | _how_read(each.example)
            for each, records in zip(found, sets, strict=True)
        ]
        facts |= {"statuses": STATUSES, "versions": package_versions()}
        try:
            tokens = Tokens(loaded, chat=False, name=name)
            facts |= _probe_to_follow(origin or "MODEL", tokens, sets[0], sample, facts, folder)
        except UsageError as error:
            facts |= {"command": None, "no_command": str(error)}

        problems = pd.DataFrame([row for each in found for row in each.problems], columns=_PROBLEM_COLUMNS)
        tables = dict(zip(("distances.csv", "against.csv"), (each.table() for each in found), strict=False))
        if folder.kept:
            for file, table in (tables | {"problems.csv": problems}).items():
                folder.write(file, as_csv(table))
            draw_audit(folder.manifest | facts, [each.counts for each in found], problems, folder)
        folder.finish(facts)
    path = folder.path if folder.kept else None
    return Audit(path, folder.manifest, tables["distances.csv"], tables.get("against.csv"), problems)


def _how_read(record: Record | None) -> Manifest:
    """With one record as it was understood, so that a misreading shows."""
    assert record
    assert record.source
    (start, end), context = record.source, record.context
    texts = {"before": context[:start], "source": context[start:end], "after": context[end:]}
    texts = (
        {"query": record.question, "gap": "\n", **texts}
        if record.question_first
        else {**texts, "gap": "\n", "query": record.question}
    )
    marks = {role: (place, place + 1) for place, role in enumerate(texts) if role in ("source", "query")}
    parts = marked(list(enumerate(texts.values())), marks, EXAMPLE_MARGIN)
    shortened = [(f"{text[:500]} ... {text[-500:]}" if len(text) > 1200 else text, role) for text, role in parts]
    return {
        "reading": str(record.reading),
        "example": {"place": record.place, "answer": record.answer[:200], "parts": shortened},
    }


def _probe_to_follow(
    model: str, tokens: Tokens, data: Data, sample: Sample, facts: Manifest, folder: OutputFolder
) -> Manifest:
    """The command that tests a model at the distances that the records lack, and the farthest that it could."""
    options, length = ProbeOptions(data=data.source), facts["context_length"]
    selection = fitting_records(sample, [tokens], options, length)
    layout = LAYOUTS[options.layout].of_records(selection, tokens, options, length)
    largest = layout.grid_span[-1] if layout.grid_span else layout.largest
    flags = {"data": data.source, "split": data.split, "subset": data.subset}
    flags |= {f"{part}-column": value for part, value in vars(data.columns).items() if isinstance(value, str)}
    flags |= {"context-length": str(length), "audit": str(folder.path) if folder.kept else None}
    flags["distances"] = ",".join(map(str, distances_to_probe(facts["band"], facts["never_seen"], largest)))
    words = [word for flag, value in flags.items() if value for word in (f"--{flag}", value)]
    words += ["--question-first"] * data.columns.question_first
    return {"probe_reaches": largest, "command": shlex.join(["distgen", "probe", model, *words])}


def _refuse_another_audit(folder: OutputFolder, subject: Manifest, sources: list[dict[str, str]], data: Data) -> None:
    """An audit replaces only one of the same files, with the same tokenizer. A file may have been edited, or moved."""
    if not (held := folder.manifest):
        return
    gaps = differences({key: held.get(key) for key in subject}, subject)
    if "sources" in held:
        same_files = all(old.items() & new.items() for old, new in zip(held["sources"], sources, strict=False))
    else:  # such a manifest names its file only in the command: distgen probe MODEL --data FILE
        named = shlex.split(held["command"])[4] if held.get("command") else data.source
        same_files = Path(named).expanduser().resolve() == Path(data.source).expanduser().resolve()
    if not same_files:
        gaps.append(f"of another file called {held['name']}")
    if gaps:
        raise UsageError(f"{folder.path} holds another audit ({gaps[0]}). Choose another --out, or delete it.")
