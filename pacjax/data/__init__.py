"""Tasks: their rows, ragged sets of them, episodes, batches, summaries and scaling."""

from pacjax.data.batch import Batch, sample_batch
from pacjax.data.episodes import episode_sampler, sample_episodes
from pacjax.data.pool import Pool, split_classes
from pacjax.data.sampling import split_task
from pacjax.data.scaling import Scaling
from pacjax.data.splitting import split_tasks
from pacjax.data.stacking import stack_tasks
from pacjax.data.streams import Stream
from pacjax.data.summary import Summary, summarize
from pacjax.data.task import Data, Task
from pacjax.data.task_set import TaskSet

__all__ = [
    "Batch",
    "Data",
    "Pool",
    "Scaling",
    "Stream",
    "Summary",
    "Task",
    "TaskSet",
    "episode_sampler",
    "sample_batch",
    "sample_episodes",
    "split_classes",
    "split_task",
    "split_tasks",
    "stack_tasks",
    "summarize",
]
