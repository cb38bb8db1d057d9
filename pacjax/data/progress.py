"""The progress bar of reading and encoding."""

import functools

from tqdm import tqdm

# Shown on a terminal, once the work has taken two seconds.
progress_bar = functools.partial(tqdm, delay=2, leave=False, disable=None)
