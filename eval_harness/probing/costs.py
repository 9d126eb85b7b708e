"""What a probe's plan would send, and refusing one that passes the budget before anything is sent."""

from collections.abc import Callable, Sequence

from ..analysis.edge import Search
from ..backends.budget import Budget
from ..errors import UsageError
from ..report.content import describe_price
from .plan import Curve, Missing

FEWEST_EXAMPLES = 8  # that a cheaper command is advised to have


def tokens_to_send(curve: Curve, missing: Missing | None = None) -> int:
    """Count the prompt tokens of the rows, by default all, and of the trials before them. Retries are not known yet."""
    missing = curve.all_rows if missing is None else missing
    return curve.prompt_tokens(missing) + curve.backend.trial_rows * curve.longest_row if missing else 0


def require_budget(curves: Sequence[Curve], tokens_of: Callable[[Curve], int], budget: Budget) -> None:
    if problem := over_budget(curves, tokens_of, budget):
        raise UsageError(f"{problem} Nothing was sent.")


def over_budget(curves: Sequence[Curve], tokens_of: Callable[[Curve], int], budget: Budget) -> str | None:
    """Say by how much the curves would pass the budget, and which commands would not, unless they fit."""
    covered = [curve for curve in curves if budget.covers(is_remote=curve.backend.is_remote)]
    if (tokens := sum(map(tokens_of, covered))) <= budget.limit:
        return None
    options = curves[0].arm.variant.row_options
    price = f", which cost {describe_price(tokens, 0, options.price)} at your price" if options.price else ""
    problem = f"this would send {tokens:,} prompt tokens{price}, and the budget is {budget.limit:,}"
    cheaper = "; or ".join(_cheaper_commands(covered, budget.limit)) or "use a shorter --context-length"
    return f"{problem}. To allow that, give --budget {tokens * 21 // 20}. To send less, {cheaper}."


def _cheaper_commands(curves: Sequence[Curve], limit: int) -> list[str]:
    """List changes to the command with which a new folder fits into the limit."""
    options, cheaper = curves[0].arm.variant.row_options, []
    trials = sum(curve.backend.trial_rows * curve.longest_row for curve in curves)
    for examples in range(options.examples // FEWEST_EXAMPLES * FEWEST_EXAMPLES, 0, -FEWEST_EXAMPLES):
        if examples < options.examples and (tokens := trials + sum(c.most_tokens(examples) for c in curves)) <= limit:
            cheaper.append(f"give --examples {examples}, which sends at most {tokens:,}")
            break
    searched = trials + sum(Search(0, 1).most_rows * curve.longest_row for curve in curves)
    if searched <= limit and not (curves[0].planned.condition or curves[0].is_adaptive):
        cheaper.append(f"run `distgen locate` in place of this command, which sends at most {searched:,}")
    return cheaper
