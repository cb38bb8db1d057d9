"""Every learner, with its defaults, on unlike families of tasks."""
