"""What the tasks of one parent tell each other, for all members of a fitted default."""

import numpy as np

from pacjax.auto import blocks, packing, settings, sizes
from pacjax.core.learner import Shared
from pacjax.data.task_set import Rows
from pacjax.inference.threads import one_blas_thread
from pacjax.mixed import model as mixed
from pacjax.mixed import parents as of_member
from pacjax.mixed.parents import Message


def sent(shared: Shared, rows: Rows, heard: list[Message] | None = None) -> list[Message]:
    """For each member, what each task's rows say of its parent."""
    model, count = packing.on_host(shared), len(rows.sizes)
    steps = -(-rows.sizes // settings.POOLED_TASK_ROWS)
    rows = rows.keep(rows.positions % steps[rows.owners] == 0)
    width = max(map(of_member.num_features, model["members"]))
    found = [
        Message(np.zeros((count, width, width)), np.zeros((count, width))) for _ in model["members"]
    ]
    with one_blas_thread(), np.errstate(all="ignore"):
        for ids in blocks.similar(rows):
            (x, y, mask), _ = blocks.padded(rows, ids)
            for i, member in enumerate(model["members"]):
                if of_member.num_features(member):
                    seen = mixed.prior(member, x), y, sizes.of(model["roles"], x), mask
                    one = of_member.sent(member, *seen, heard[i].take(ids) if heard else None)
                    found[i].precision[ids], found[i].shift[ids] = one
    return found


def told(
    shared: Shared,
    contexts: Rows,
    parents: np.ndarray,
    earlier: list[Message] | None = None,
) -> Shared:
    """The model under which `predict_tasks` takes the task of id i to have heard its siblings.

    Args:
        parents: A number from zero up for each task's.
        earlier: For each member, what each task knows of its parent besides.
    """
    heard = None
    # In the second round, a task that is far from its siblings is known to be so.
    for _ in range(2):
        heard = [one.of_siblings(parents) for one in sent(shared, contexts, heard)]
        heard = heard if earlier is None else [*map(Message.plus, heard, earlier)]
    return shared._replace(frozen=shared.frozen | {"heard": heard})


def of_tasks(shared: Shared, ids: np.ndarray) -> Shared:
    """The same for only these tasks, which get ids from zero up."""
    if "heard" not in shared.frozen:
        return shared
    heard = [one.take(ids) for one in shared.frozen["heard"]]
    return shared._replace(frozen=shared.frozen | {"heard": heard})
