"""The default's constants. They are the same for every table."""

import numpy as np

# ---- Limits

MAX_INPUTS = 2_000
MAX_CLASSES = 50
LEAST_VARIATION = 1e-4  # of a target over its size, that float32 resolves in a logarithm

# ---- Which members there are, and what they see

LEAST_RATIO_FOR_WARPS = 3  # of the largest target to the least, below which a warp is nearly a line
LARGEST_LEAST_COUNT = 100  # whole numbers that are all above this are amounts, and no counts
LARGEST_SMALL_COUNT = 2  # whole numbers that reach down to this are very likely counts
LEAST_LARGEST_SHARE = 0.3  # numbers from 0 to 1 that all lie below this are amounts, and no shares
MOST_CLASSES_FOR_LINEAR_TEAM = 8
MOST_CURVED_COLUMNS = 16  # with a curve of their own
MOST_KERNEL_COLUMNS = 32  # in the kernels over several columns
MOST_KERNEL_LEVELS = 12  # of a category in those kernels

# ---- Normal priors of a member's parameters, as mean and deviation. Targets have unit variance.

LOG_VARIANCE = -3.0, 3.0
OWN_LOG_VARIANCE = 0.0, 2.0  # of a column, about the one that the columns have in common
LOG_RELEVANCE = 0.0, 1.0  # of an inverse length scale
OWN_LOG_RELEVANCE = 0.0, 1.5
DECAY = 3.0, 1.0  # of the variances of a curve's harmonics, as a power
GAIN = -1.0, 2.0  # the logit of its deviation's share of `LARGEST_GAIN`
LOADING = 0.05, 0.5  # of the effect that correlates intercept and slopes; zero is a saddle point
OWN_LOADING = 0.0, 0.05
SWELLING = 0.0, 0.5  # of the noise's log deviation, along the shared mean or time
OWN_SWELLING = 0.0, 0.15  # the same along a column
LABEL_SWELLING = 0.2  # a factor on both deviations, since a label says little about its noise
DEGREES = np.array([3.0, 4, 6, 10, 20, 50, 1000])  # of freedom of the noise, to choose from

# ---- Fitting a member

NUM_STEPS = 40
STEPS_PER_LESSON = 8  # after which a view learns its degrees of freedom
FIRST_STEP, LONGEST_STEP, GROWTH, SHRINKAGE = 0.12, 0.4, 1.25, 0.5  # Rprop's
FITTED_ROWS, FITTED_TASK_ROWS = 4_000, 100  # the sample that decides the parameters
POOLED_ROWS, POOLED_TASK_ROWS = 150_000, 500  # the one that decides the shared weights
LEAST_SAMPLED_TASKS = 40

# ---- Predicting training tasks, and combining the members

NUM_FOLDS, FOLD_STEPS = 4, 8  # in which the parameters forget the tasks to be predicted
CONTEXT_SIZES = 0, 1, 2, 3, 5, 8, 12, 20, 32, 64, 128
SCORED_ROWS = 1_500  # for each size of context
JUDGED_ROWS = 2_000  # in all, on which forms of distribution are compared
EMPTY_CONTEXT_WEIGHT = 0.3
# Errors that fewer than this share of the tasks make up count less against equal weights.
EVEN, LEAST_TRUST = 0.76, 0.015
TAIL_DEGREES = 8.0, 4.0, 2.5  # of freedom of heavy-tailed forms
NUM_COMPONENTS, NUM_COUNT_COMPONENTS = 12, 4
LEAST_PILE = 0.02, 5  # the share and number of rows at an end that make it a limit
# What a form must lose by, in log-likelihood a row, before a less natural one is chosen.
SIMPLICITY_BONUS, COUNT_BONUS, SMALL_COUNT_BONUS = 0.005, 0.02, 0.25
TEAM_DEVIATION, SHARPNESS_DEVIATION = 4.0, 0.15  # of the priors of a classifier's log weights
LEAST_TASKS_TO_TELL = 10

# ---- Cross-validating: what each fold gets in place of the constants of these names

FOLD_NUM_STEPS, FOLD_FITTED_ROWS, FOLD_JUDGED_ROWS = 28, 2_000, 600

# ---- These enter predictions, as do the factors on the cues in `stack/`. Changing one changes the
# model format.

NUM_CENTRES, NUM_KNOTS, NUM_HARMONICS, NUM_TIME_HARMONICS = 96, 17, 8, 24
JITTER = 1e-5
LARGEST_GAIN = 0.2  # a larger one could stand in for the shared mean, which would shrink away
LEAST_NOISE, LEAST_NOISE_LEVEL = 1e-7, 0.05
LARGEST_SITE_VARIANCE, DAMPING = 1e3, 0.7
SURPRISE = 4.0  # in standard deviations, from which a context widens its prior
MEMORY = 0.7  # by which a change in the context counts less than the next
LONGEST_LENGTH = 64  # contexts of more rows are combined like those of this many
FARTHEST_OPINION = 4  # from the members' median, in their typical deviation
LEAST_PROBABILITY = 1e-4  # that a member gives a class
STRAY_MASS = 1e-6  # that `log_prob` leaves to values outside a family's range
