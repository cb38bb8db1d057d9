"""One member of the default: a Gaussian process over all rows of all tasks."""
