"""The flags that `probe`, `locate`, `explain` and `tune` share. One that is not given gets the library's default."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any

import typer
from typer import Argument, Option

from .options import Json, Out, Quiet, reads_records, with_change_flags

Text = str | None
Number = int | None
Texts = list[str] | None


@with_change_flags
@reads_records
def _flags(
    context: typer.Context,
    models: Annotated[
        list[str],
        Argument(
            metavar="MODEL...",
            help="The models to test. Each is a Hub id or a folder, or with --endpoint the name that the server knows "
            "it by.",
        ),
    ],
    probe: Annotated[
        Texts,
        Option(
            metavar="NAME",
            help="The kind of recall test. It is a name from `distgen list`, a YAML file with your own wording, or "
            "all. Separate several with commas. The default is key_value, which asks for one fact among "
            "look-alikes.",
        ),
    ] = None,
    plugin: Annotated[
        Texts,
        Option(
            metavar="FILE",
            help="A Python file of yours that registers a probe, which --probe can then name. Give it once for each "
            "file.",
        ),
    ] = None,
    context_length: Annotated[
        Texts,
        Option(
            metavar="TOKENS",
            help="The exact number of tokens in each row, with its prompt and answer. The default is 1024. Several "
            "lengths, as in 512,1024, give a heat map.",
        ),
    ] = None,
    distances: Annotated[
        Texts,
        Option(
            metavar="LIST",
            help="The distances to test, in tokens between a fact and its query. Write a list such as 0,64,512, or a "
            "range with a step such as 0-900:100. By default they are spread over all that fit the context.",
        ),
    ] = None,
    examples: Annotated[
        Number,
        Option(
            metavar="N",
            help="How many examples are asked at each distance. More of them give narrower intervals. The default is "
            "64, or 32 with --data, --repo or --layout scattered.",
        ),
    ] = None,
    out: Out = None,
    variant: Annotated[
        Texts,
        Option(
            metavar="[NAME:]KEY=VALUE,...",
            help="Also score the same examples with these settings changed, and report the difference. For example, "
            "kv4:cache=int4 adds a variant called kv4. A key is the name of a flag, or model. Give this once for "
            "each variant.",
        ),
    ] = None,
    max_drop: Annotated[
        float | None,
        Option(
            metavar="X",
            help="Exit with 1 unless the scores rule out that any variant is worse than the unchanged model by more "
            "than X at any distance. X is a share of the answers, such as 0.1. By default there is no such gate.",
        ),
    ] = None,
    fail_under: Annotated[
        float | None,
        Option(
            metavar="SCORE",
            help="Exit with 1 if the share of right answers at any distance is below this, such as 0.9. By default "
            "there is no such gate.",
        ),
    ] = None,
    data: Annotated[
        Text,
        Option(
            metavar="DATA",
            help="Test on your own records in place of generated facts. They are a JSONL, JSON, CSV, TSV or Parquet "
            "file, a datasets folder or a Hub id, and each has a context, a question and an answer.",
        ),
    ] = None,
    audit: Annotated[
        Text,
        Option(
            metavar="DIR",
            help="The output folder of `distgen audit`. The distances that it found in your records are shaded in the "
            "figure.",
        ),
    ] = None,
    chat: Annotated[
        bool,
        Option(
            "--chat",
            help="Put each prompt into the model's chat template. By default a local model is given plain text.",
        ),
    ] = False,
    filler: Annotated[
        Text,
        Option(
            metavar="NAME|PATH",
            help="The text that fills a row around its facts. It is prose or code, which are generated; repeat, which "
            "is one token over and over; words, which are random; or facts, which are look-alikes. It may also "
            "be your own text file, folder of documents or file of conversations. The default is prose for most "
            "probes.",
        ),
    ] = None,
    roles: Annotated[
        Text,
        Option(
            metavar="native|text|none",
            help="How a conversation's system prompt and tools are rendered. The default is native, wherever the chat "
            "template can do that. With text they become words of the user and the assistant. With none, each "
            "conversation of --data becomes one text.",
        ),
    ] = None,
    shots: Annotated[
        Number,
        Option(
            metavar="N",
            help="How many worked examples open each row, from 0 to 16. The default depends on the probe, and is 3 "
            "for key_value.",
        ),
    ] = None,
    layout: Annotated[
        Text,
        Option(
            metavar="block|scattered",
            help="Where the facts lie. With block, the default, they lie side by side, so that every distance has the "
            "same look-alikes in between. With scattered they are spread through the context.",
        ),
    ] = None,
    anchor: Annotated[
        Text,
        Option(
            metavar="query|source",
            help="What stays in its place as the distance changes. With query, the default, the fact moves toward the "
            "start of the row. With source, the query moves toward its end.",
        ),
    ] = None,
    isolated: Annotated[
        bool,
        Option(
            "--isolated",
            help="Give each fact a context of its own, with no look-alikes unless --decoys asks for them. This takes "
            "longer than the default, in which several facts share a context.",
        ),
    ] = False,
    decoys: Annotated[
        Number,
        Option(
            metavar="N",
            help="How many look-alike facts compete with the one that is asked for. With 0 this is a plain needle "
            "test. The default is 7, or fewer if the context is too short for so many.",
        ),
    ] = None,
    stale: Annotated[
        Number,
        Option(
            metavar="N",
            help="How many other values each key is given before the one that counts, from 0 to 8. The default is 2 "
            "for latest_value, and 0 for the other probes.",
        ),
    ] = None,
    controls: Annotated[
        Number,
        Option(
            metavar="N",
            help="How many examples are also asked with their fact removed, to measure what guessing scores. The "
            "default is all of them, or 16 in a context of more than 8,192 tokens.",
        ),
    ] = None,
    seed: Annotated[
        Number, Option(metavar="N", help="The random seed that draws the examples and the filler. The default is 0.")
    ] = None,
    save_inputs: Annotated[
        bool,
        Option(
            "--save-inputs", help="Also save each row's token ids in items.jsonl, which makes that file much larger."
        ),
    ] = False,
    tokenizer: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="The Hub id or folder of the tokenizer that counts distances. The default is the model's own.",
        ),
    ] = None,
    revision: Annotated[
        Text, Option(metavar="NAME", help="The branch, tag or commit of the model on the Hub. The default is main.")
    ] = None,
    dtype: Annotated[
        Text,
        Option(
            metavar="float32|bfloat16|float16",
            help="The precision of a local model's weights. The default is float32 on a CPU. On a GPU it is the one "
            "in which they are stored, or float32 if that is bfloat16 and the GPU lacks it.",
        ),
    ] = None,
    device_map: Annotated[
        Text,
        Option(
            metavar="MAP",
            help="Where a local model's layers go, as for from_pretrained in transformers, such as auto or cpu. By "
            "default distgen places the model where it fits.",
        ),
    ] = None,
    attn_implementation: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="The attention kernel of a local model, as for from_pretrained in transformers, such as eager or "
            "sdpa. By default transformers chooses.",
        ),
    ] = None,
    trust_remote_code: Annotated[
        bool,
        Option(
            "--trust-remote-code",
            help="Allow the model's repository to run its own Python code on this machine. By default that is refused.",
        ),
    ] = False,
    endpoint: Annotated[
        Text,
        Option(
            metavar="URL",
            help="The address of a server with OpenAI's API, such as http://localhost:8000/v1. The model is then "
            "asked there, and not loaded here.",
        ),
    ] = None,
    api_key_env: Annotated[
        Text,
        Option(
            metavar="NAME",
            help="The name of the environment variable that holds the server's API key. By default OPENAI_API_KEY is "
            "used, but only for OpenAI's own address.",
        ),
    ] = None,
    api: Annotated[
        Text,
        Option(
            metavar="completions|chat",
            help="The server's route that is asked. The default is completions if the server answers there and a "
            "tokenizer is known, and otherwise chat.",
        ),
    ] = None,
    dry_run: Annotated[
        bool,
        Option(
            "--dry-run",
            help="Print how many rows and tokens the command would take, the memory that a local model needs on its "
            "device, and one prompt. "
            "Nothing is scored, sent or written.",
        ),
    ] = False,
    price: Annotated[
        Text,
        Option(
            metavar="IN/OUT",
            help="The price of a million prompt tokens and of a million generated ones, such as 2.50/10. With it, "
            "costs are printed too.",
        ),
    ] = None,
    budget: Annotated[
        Text,
        Option(
            metavar="TOKENS",
            help="The most prompt tokens that the command may send, retries included, such as 500k or 50M. The default "
            "is 20M for a server on another machine, and otherwise no limit.",
        ),
    ] = None,
    concurrency: Annotated[
        Number,
        Option(metavar="N", help="How many requests are sent to the server at once, from 1 to 256. The default is 4."),
    ] = None,
    retries: Annotated[
        Number, Option(metavar="N", help="How often a failed request is tried again, from 0 to 20. The default is 4.")
    ] = None,
    timeout: Annotated[
        float | None,
        Option(
            metavar="SECONDS",
            help="How long to wait for the server, for each 256 tokens that a reply may have. The default is 120.",
        ),
    ] = None,
    max_new_tokens: Annotated[
        Number,
        Option(
            metavar="N",
            help="The most tokens that a server may generate for one reply. By default a reply gets what its answer "
            "needs, and up to 8,192 if the model thinks first.",
        ),
    ] = None,
    as_json: Json = False,
    quiet: Quiet = False,
    **added_flags: Any,  # by the two decorators. Like all others, they are read from `context.params`
) -> None:
    """Only this signature is used."""


def with_probe_flags(*left_out: str, only: Collection[str] = ()) -> Callable[[Any], Any]:
    """Give a command these flags in place of its `**flags`. Its own replace their namesakes."""

    def decorate(command: Any) -> Any:
        own, shared = (dict(inspect.signature(each).parameters) for each in (command, _flags))
        shared = {name: each for name, each in shared.items() if name in only or not only}
        kept = [each for name, each in (shared | own).items() if name not in ("flags", *left_out)]
        command.__signature__ = inspect.Signature([each.replace(kind=each.KEYWORD_ONLY) for each in kept])
        return command

    return decorate
