"""`--help`: an example first, and then the flags in groups."""

import re
from typing import Any

from typer.core import TyperCommand

_MODEL, _RUN = "HuggingFaceTB/SmolLM2-135M", "results/quickstart/runs/rope_seed0/model"
EXAMPLES = {
    "probe": f"{_MODEL} --context-length 384 --out results/base",
    "locate": f"{_MODEL} --context-length 512 --cache window:256 --out results/edge",
    "explain": f"{_MODEL} --context-length 512 --out results/why",
    "tune": f"{_MODEL} --context-length 512 --out results/tuned",
    "compare": "results/base results/instruct --max-drop 0.2",
    "show": "results/base --wrong --limit 3",
    "audit": f"records.jsonl --tokenizer {_MODEL}",
    "spread": f"records.jsonl --tokenizer {_MODEL} --context-length 512 --out data/spread",
    "check": "my_ideas.py",
    "run": "quickstart 'sweep.seed=[0,1,2]'",
    "eval": "results/quickstart task.filler=noise",
    "inspect": f"{_RUN} --seen 9 --unseen 25",
    "report": "results/quickstart --format pdf --lines rope,alibi",
    "dataset": "delay-copy",
    "push": f"{_RUN} you/rope --dry-run",
    "list": "--plugin my_ideas.py",
}
# Any flag that is not named here is one of the command's own "Options".
_GROUPS = {
    "Rows": "probe context_length distances examples chat filler shots layout anchor isolated decoys stale "
    "controls seed",
    "Your own records": "data repo log audit against against_split split subset context_column question_column "
    "answer_column evidence_column question_first",
    "The model": "tokenizer revision dtype device_map attn_implementation trust_remote_code",
    "A server": "endpoint api_key_env api price budget concurrency retries timeout max_new_tokens",
    "For a paper": "lines width rename no_title",
    "Output": "out save_inputs dry_run as_json quiet help",
}
_PYTHON_TYPE = re.compile(r" <.*>$")  # which typer writes after an argument's name
_GROUP_OF = {flag: group for group, flags in _GROUPS.items() for flag in flags.split()}


class Command(TyperCommand):
    @property
    def example(self) -> str:
        return f"distgen {self.name} {EXAMPLES[self.name or '']}"

    def groups(self, context: Any) -> dict[str, list[tuple[str, str]]]:
        """Give each group's flags, as they are spelt and with their help."""
        groups: dict[str, list[tuple[str, str]]] = {title: [] for title in ("Arguments", "Options", *_GROUPS)}
        for parameter in self.get_params(context):
            is_argument = parameter.param_type_name == "argument"
            title = "Arguments" if is_argument else _GROUP_OF.get(parameter.name or "", "Options")
            if record := parameter.get_help_record(context):
                spelling, meaning = record
                groups[title].append((_PYTHON_TYPE.sub("", spelling) if is_argument else spelling, meaning))
        return {title: records for title, records in groups.items() if records}

    def format_help(self, ctx: Any, formatter: Any) -> None:
        formatter.write(f"Example: {self.example}\n\n")
        super().format_help(ctx, formatter)

    def format_options(self, ctx: Any, formatter: Any) -> None:
        for title, records in self.groups(ctx).items():
            with formatter.section(title):
                formatter.write_dl(records)
