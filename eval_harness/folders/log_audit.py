"""The folder that `distgen audit` writes for a log with no labels, and what its report says and shows."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from ..analysis.histogram import MIN_RECORDS
from ..errors import Damaged
from ..report.content import Content, Grid, counted
from ..report.style import COLOURS, Picture, finish, house_style, panels
from ..storage.json_files import has_checksum
from ..storage.meanings import MEANINGS
from ..storage.tables import read_table
from .audit import Audit, AuditManifest
from .kind import register_folder

USES = "uses.csv"
MEANINGS[USES] = {
    "conversation": "The number of the conversation in which the assistant uses an identifier, counted from 0.",
    "message": "The number of the message with that use, from 0. The assistant's messages in a row count as one.",
    "place": "The line or row of the log at which that message stands.",
    "identifier": "The identifier or path that is used. One that looks like a key is replaced by `[hidden]`.",
    "source_message": "The number of the last earlier message in which the identifier occurs.",
    "source_role": "Who wrote that earlier message: `tool`, `user`, `system`, `assistant` or `other`.",
    "messages_between": "The number of messages between the identifier's source and its use.",
    "turns_between": "How many of the messages in between are the user's.",
}
_SOURCES = {
    "tool": "a tool's result",
    "user": "a message of the user",
    "system": "the system prompt",
    "assistant": "an earlier message of the assistant",
    "other": "a message of another role",
}
_HEADINGS = {
    "median": "median tokens",
    "p90": "90% within",
    "largest": "largest",
    "median_messages": "median messages",
    "median_turns": "median turns",
}
_FIRST_BIN = 4  # It holds the distances below 2 to this power.


class LogAuditManifest(AuditManifest):
    reserved = (USES, "report.html")

    kind: str = "log_audit"
    rule: str = ""  # what counts as an identifier
    horizon: int = 0  # the characters within which a source is looked for
    tokens_between_messages: int = 0  # that the chat template adds, and the distances count
    conversations: int = 0
    messages: dict[str, int] = {}  # by role
    repeated_messages: int = 0  # of the assistant, which an earlier conversation of the log held already
    other_events: dict[str, int] = {}  # those with no message, by their type
    files_read: int = 0
    files_left_out: list[str] = []
    with_source: int = 0  # uses in the sampled text
    without_source: int = 0
    characters: int = 0
    sampled_characters: int = 0
    sampled_conversations: int = 0
    seed: int = 0
    probe_starts: int = 0  # its nearest distance


@register_folder
@dataclass(frozen=True, repr=False)
class LogAudit(Audit):
    """Its results, or `distances`, have a row for each use, and its summary one for each role of a source."""

    Manifest = LogAuditManifest
    heading = "How far back the assistant reaches in {}"
    meta: LogAuditManifest

    @classmethod
    def load(cls, folder: Path, manifest: AuditManifest) -> Self:
        assert isinstance(manifest, LogAuditManifest)
        if not (manifest.finished and has_checksum(folder / USES, manifest.checksums.get(USES))):
            raise Damaged(folder / USES)
        uses = read_table(folder / USES, texts=("identifier", "source_role"))
        return cls(folder, manifest, uses, summary_of(uses))

    def content(self, *others: Self) -> Content:
        manifest, uses = self.meta, self.results
        table = [
            {"source": row["source_role"], "uses": f"{row['uses']:,}", "share": f"{row['uses'] / len(uses):.0%}"}
            | {heading: f"{row[name]:,}" for name, heading in _HEADINGS.items()}
            for row in self.summary.to_dict("records")
        ]
        caveats = _caveats(manifest, len(uses))
        purpose = "To test a model at those distances"
        grids, notes = [_distribution(uses)], [*caveats, *_method(manifest)]
        return Content(_verdicts(manifest, uses), table, notes, grids, manifest.command, caveats, purpose=purpose)

    def tables(self) -> dict[str, pd.DataFrame]:
        return {USES: self.results}

    def figures(self, *others: Self) -> list[Picture]:
        shares = _counts_by_bin(self.results) / len(self.results)
        edges, below = 2.0 ** np.arange(shares.index[0] - 1, shares.index[-1] + 1), np.zeros(len(shares))
        with house_style():
            figure, (axes,) = panels([""], "distance (tokens)", "share of the uses")
            legend = {}
            for colour, (role, words) in zip(COLOURS, _SOURCES.items(), strict=False):
                if role in shares:
                    above = below + shares[role].to_numpy()
                    legend[f"from {words}"] = axes.stairs(above, edges, baseline=below, fill=True, color=colour)
                    below = above
            axes.set_xscale("log", base=2)
            labels = [f"{edge:.0f}" if edge < 1024 else f"{edge / 1024:.0f}k" for edge in edges]
            axes.set_xticks(edges, ["0", *labels[1:]] if shares.index[0] == _FIRST_BIN else labels)
            axes.set(xlim=(edges[0], edges[-1]), ylim=(0, 1.05 * below.max()))
            caption = "The distances of the uses, by the role of their source. Each bin is twice as wide as the last."
            return [Picture("histogram", finish(figure, legend), caption)]


def within(values: pd.Series, percent: int) -> int:
    """Give the smallest of the values that at least so many percent of them do not exceed."""
    return int(np.percentile(values, percent, method="inverted_cdf"))


def summary_of(uses: pd.DataFrame) -> pd.DataFrame:
    groups = {"all": uses} | {role: uses[uses["source_role"] == role] for role in _SOURCES}
    return pd.DataFrame(
        {"source_role": role, "uses": len(own)}
        | {name: within(own["distance"], percent) for name, percent in [("median", 50), ("p90", 90), ("largest", 100)]}
        | {f"median_{name}": within(own[f"{name}_between"], 50) for name in ("messages", "turns")}
        for role, own in groups.items()
        if len(own)
    )


def _verdicts(manifest: LogAuditManifest, uses: pd.DataFrame) -> list[tuple[str, str]]:
    distances, shares = uses["distance"], uses["source_role"].value_counts(normalize=True)
    if len(uses) < MIN_RECORDS:
        few = f"{counted(len(uses), 'use')} cannot show how far the assistant usually reaches"
        verdicts = [("too few", f"{few}. The distances run from {distances.min():,} to {distances.max():,} tokens")]
    else:
        half, most, nearly_all = (f"{within(distances, percent):,}" for percent in (50, 90, 99))
        reach = f"half of the {len(uses):,} uses lie within {half} tokens of their source"
        messages, turns = (within(uses[f"{name}_between"], 90) for name in ("messages", "turns"))
        between = f"{counted(messages, 'message')}, and at most {counted(turns, 'turn')} of the user"
        verdicts = [
            ("reach", f"{reach}, 90% within {most}, and 99% within {nearly_all}"),
            ("between", f"90% of the uses reach back over at most {between}"),
        ]
    verdicts.append(("sources", ", ".join(f"{share:.0%} in {_SOURCES[str(role)]}" for role, share in shares.items())))
    if manifest.without_source:
        left_out = f"{manifest.without_source:,} of {manifest.without_source + manifest.with_source:,} uses"
        verdicts.append(("no source", f"{left_out} are left out, since the identifier occurs in no earlier message"))
    if not manifest.command:
        verdicts.append(("no probe", manifest.no_command))
    else:
        nearest, largest = manifest.probe_starts, manifest.probe_reaches
        span = f"in its context of {manifest.context_length:,}, distances from {nearest:,} to {largest:,} can be tested"
        outside = f"{(distances < nearest).sum():,} are nearer and {(distances > largest).sum():,} farther"
        outside += ". Fewer --decoys allow nearer ones" if (distances < nearest).any() else ""
        verdicts.append(("the advised probe", f"{span}. Of the {counted(len(uses), 'use')}, {outside}"))
    return verdicts


def _caveats(manifest: LogAuditManifest, measured: int) -> list[str]:
    read = f"{manifest.name} was read as a log with no labels: {counted(manifest.conversations, 'conversation')}"
    read += f" in {manifest.files_read:,} files" if manifest.files_read > 1 else ""
    caveats = [
        f"{read}. A use is an identifier or a path in the assistant's text or in a call's arguments, and its source is "
        "the last earlier place where it occurs. Thinking and images are not counted."
    ]
    if not manifest.tokens_between_messages:
        caveats.append("No tokens of a chat template are counted, so the distances in the real prompts are longer.")
    if manifest.sampled_characters < manifest.characters or measured < manifest.with_source:
        share = f"{manifest.sampled_characters / manifest.characters:.0%} of the log's text"
        uses = f"{measured:,} of the {manifest.with_source:,} uses" if measured < manifest.with_source else "the uses"
        sample = f"{uses} in {share}, from {counted(manifest.sampled_conversations, 'conversation')}"
        caveats.append(f"These figures are of a random sample with the seed {manifest.seed}: {sample}.")
    if count := manifest.repeated_messages:
        copies = f"It holds {count:,} copies of earlier messages of the assistant, as a log of requests does"
        caveats.append(f"{copies}. Each message counts once.")
    if events := manifest.other_events:
        passed = f"No message was found in {counted(sum(events.values()), 'event')}"
        caveats.append(f"{passed}, whose text is not counted. Their types are: {', '.join(events)[:200]}.")
    if names := manifest.files_left_out:
        caveats.append(f"No conversation was found in {counted(len(names), 'file')}, such as {names[0]}.")
    if others := [role for role in manifest.messages if role not in _SOURCES]:
        caveats.append(f"Messages of these unknown roles count as sources only: {', '.join(others)[:200]}.")
    return caveats


def _method(manifest: LogAuditManifest) -> list[str]:
    return [
        manifest.rule,
        "An identifier counts once in a message, where it first occurs. The keys of a call's arguments are no uses.",
        f"The distance is the number of tokens strictly between the source and the use, as {manifest.tokenizer} "
        "counts the text of each message and the arguments of each call. The chat template's own tokens count too, as "
        f"measured in one sample turn: {manifest.tokens_between_messages} between two messages, and more at a call.",
        f"A source lies in the same conversation, after its last compaction, and within {manifest.horizon:,} "
        "characters.",
        "A log shows where an identifier could have been copied from. It does not show that the model needed to, as "
        "with a well-known name, nor what the model failed to recall.",
    ]


def _counts_by_bin(uses: pd.DataFrame) -> pd.DataFrame:
    """Give a column for each role, and a row for each bin, whose distances lie below 2 to the power of its index."""
    bins = uses["distance"].map(lambda distance: max(int(distance).bit_length(), _FIRST_BIN))
    return pd.crosstab(bins, uses["source_role"]).reindex(range(bins.min(), bins.max() + 1), fill_value=0)


def _distribution(uses: pd.DataFrame) -> Grid:
    counts = _counts_by_bin(uses).sum(axis=1)
    rows = [
        {
            "distance": f"{2 ** (power - 1) if power > _FIRST_BIN else 0:,} to {2**power - 1:,}",
            "uses": f"{count:,}",
            "share": f"{count / len(uses):.1%}",
            "up to here": f"{up_to / len(uses):.1%}",
        }
        for power, count, up_to in zip(counts.index, counts, counts.cumsum(), strict=True)
    ]
    return Grid("Uses by distance", rows, f"Distances are in tokens, and {USES} lists each use.")
