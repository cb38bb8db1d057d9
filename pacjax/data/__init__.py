"""Tasks: their rows, ragged sets of them, batches, summaries and scaling."""

from pacjax.data.batch import Batch, make_batch, sample_batch
from pacjax.data.episodes import split_tasks
from pacjax.data.sampling import split_task
from pacjax.data.scaling import Scaling
from pacjax.data.stacking import stack_tasks
from pacjax.data.streams import Stream
from pacjax.data.summary import Summary, summarize
from pacjax.data.task import Data, Task
from pacjax.data.task_set import TaskSet

__all__ = [
    "Batch",
    "Data",
    "Scaling",
    "Stream",
    "Summary",
    "Task",
    "TaskSet",
    "make_batch",
    "sample_batch",
    "split_task",
    "split_tasks",
    "stack_tasks",
    "summarize",
]
