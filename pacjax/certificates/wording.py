"""The phrases of which certificates build their statements."""

from pacjax.certificates.covers import Cover
from pacjax.data import TaskSet
from pacjax.losses import Loss


def of_loss(loss: object) -> str:
    """The name of a loss's expectation."""
    return loss.description if isinstance(loss, Loss) else "the expected loss"


def new_task(tasks: TaskSet, shots: int | None, ordered: bool) -> str:
    """How a new task is treated, if it is split as `split_tasks` splits these."""
    if shots is not None:
        count = "row" if shots == 1 else f"{shots} rows"
        rows = f"its first {count}" if ordered else f"{shots} of its rows"
    elif tasks.query is not None:
        rows = "its context"
    else:
        rows = f"{'the first' if ordered else 'a random'} half of it"
    return f"on a new task after adapting to {rows}"


def population(cover: Cover | None) -> str:
    """The assumption on where tasks come from."""
    if cover is None:
        return "these tasks and new ones are drawn independently from one population"
    return (
        "each of these tasks is distributed like a new one, and those in one set of the cover are "
        "mutually independent, rows included"
    )


def rows(cover: Cover | None) -> str:
    """The assumption on the rows within tasks."""
    if cover is None:
        return "given the tasks, all rows are drawn independently from their task's distribution"
    return (
        "given the tasks, each row has its task's distribution, and those in one set of the row "
        "cover are mutually independent"
    )
