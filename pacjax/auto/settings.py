"""The default's limits and budgets. They are the same for every table.

A prior stands with its effect in `pacjax.mixed`, or with its term in `pacjax.auto.stack`.
"""

MAX_INPUTS = 2_000
MAX_CLASSES = 50
LEAST_VARIATION = 1e-4  # of a target over its size, that float32 resolves in a logarithm

NUM_STEPS = 22
FOLLOWING_SHARE = 1 / 3  # of those, for a member that starts from another's parameters
FITTED_ROWS, FITTED_TASK_ROWS = 4_000, 100  # the sample that decides the parameters
POOLED_ROWS, POOLED_TASK_ROWS = 150_000, 500  # the one that decides the shared weights
POOLED_SERIES_ROWS = 160  # in calendar time, in place of POOLED_TASK_ROWS
LEAST_SAMPLED_TASKS = 40
PILOT_ROWS, PILOT_TASKS = 500, 10  # the least of that sample that members start on

NUM_FOLDS, FOLD_STEPS = 4, 3  # in which the parameters forget the tasks to be predicted
MANY_TASKS = 40  # from which there are two folds
AMPLE_TASKS, ROWS_PER_PARAMETER = 80, 20  # from which a table with a pilot needs none
CONTEXT_SIZES = 0, 1, 2, 3, 5, 8, 12, 20, 32, 64, 128
USUAL_SIZE = 5  # of the context that summaries speak of
SCORED_ROWS = 1_500  # for each size of context
JUDGED_ROWS = 1_500  # in all, on which distributions are compared
LEAST_TASKS_TO_TELL = 10

# What each fold of a cross-validation gets in place of the budgets of these names.
FOLD_NUM_STEPS, FOLD_FITTED_ROWS, FOLD_JUDGED_ROWS = 18, 2_000, 600
