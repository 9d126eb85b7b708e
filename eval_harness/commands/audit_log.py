"""How far back the assistant reaches in a log with no labels."""

from collections import Counter
from typing import Any

import pandas as pd

from distgen_hf.hub.secrets import secret_lines

from ..analysis.histogram import band_of
from ..errors import UsageError
from ..folders.audit import attempt_audit
from ..folders.log_audit import LogAudit, LogAuditManifest, summary_of, within
from ..probing.advice import PERCENTILES, advise_probe
from ..progress import progress_bars
from ..records.conversations import ASSISTANT, WHAT_IS_READ
from ..records.framing import Framing
from ..records.identifiers import RULE
from ..records.logs import Log
from ..records.reach import HORIZON, SEED, PlaceCounter, measure_reach
from ..runtime.loading import load_tokenizer, tokenizer_names
from ..storage.atomic import StrPath
from ..storage.folder import output_folder
from ..text.tokens import Tokens

HIDDEN = "[hidden]"


def audit_log(
    log: Log,
    tokenizer: Any,
    context_length: int | None,
    out: StrPath | None,
    *,
    progress: bool,
    trust_remote_code: bool,
) -> LogAudit:
    log.require_size()
    origin, name = tokenizer_names(tokenizer)
    loaded = load_tokenizer(tokenizer, trust_remote_code=trust_remote_code)
    counter = PlaceCounter(loaded, name)
    tokens = Tokens(loaded, chat=False, name=name)
    framing = Framing.of(tokens)
    subject = {"name": log.data.name, "tokenizer": name, "vocabulary_sha256": counter.fingerprint()}

    with progress_bars(progress) as bars, output_folder(out, LogAuditManifest) as folder, folder.locked(bars.say):
        with attempt_audit(folder, subject, [log.data.identity()] if folder.kept else []):
            reach = measure_reach(log, counter, framing, bars)
            if (uses := reach.uses).empty:
                raise _no_source(log, reach.without_source)
        folder.note(
            characters=reach.characters,
            sampled_characters=reach.sampled_characters,
            sampled_conversations=reach.sampled_conversations,
            conversations=log.conversations,
            messages=log.roles,
            repeated_messages=log.repeated_messages,
            other_events=dict(log.other_events.most_common()),
            files_read=len(log.data.files) - len(log.files_left_out),
            files_left_out=log.files_left_out,
            with_source=reach.with_source,
            without_source=reach.without_source,
            band=band_of(Counter(uses["distance"])),
            tokens_between_messages=framing.between_messages,
            rule=RULE,
            horizon=HORIZON,
            seed=SEED,
        )
        try:
            wanted = [within(uses["distance"], percent) for percent in PERCENTILES]
            advice = advise_probe(wanted, tokens, origin, context_length)
            folder.note(command=advice.command, context_length=advice.context_length)
            folder.note(probe_starts=advice.nearest, probe_reaches=advice.largest)
        except UsageError as error:
            folder.note(command=None, no_command=str(error))
        return LogAudit(folder.path, folder.manifest, _without_secrets(uses), summary_of(uses)).publish(folder)


def _without_secrets(uses: pd.DataFrame) -> pd.DataFrame:
    """An agent may copy a key from one message to another, as it does any identifier."""
    identifiers = uses["identifier"].unique().tolist()
    secrets = [identifiers[line - 1] for line in secret_lines("\n".join(identifiers), "")]
    return uses.assign(identifier=uses["identifier"].mask(uses["identifier"].isin(secrets), HIDDEN))


def _no_source(log: Log, without_source: int) -> UsageError:
    if ASSISTANT not in log.roles:
        cause = f"no message has the role {ASSISTANT}. The roles are: {', '.join(log.roles)[:200] or 'none'}."
        cause += f" {WHAT_IS_READ}."
    elif without_source:
        cause = f"no identifier or path that the assistant uses occurs in an earlier message. {RULE}"
    else:
        cause = f"the assistant uses no identifier or path. {RULE}"
    return UsageError(f"{log.data.source} was read as a log with no labels, and has no source to measure from: {cause}")
