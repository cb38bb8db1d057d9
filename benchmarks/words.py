"""What the manual's tables call the metrics, settings and methods of the result files."""

import re

# The first pattern that matches a whole name rewrites it.
_WORDS = {
    # Metrics.
    r"rmse": "RMSE",
    r"(published|validation)_rmse": r"\1 RMSE",
    r"rmse_from_truth": "RMSE from the true function",
    r"kl_from_truth": "KL from the true probabilities",
    r"truth_rmse": "RMSE of the true function",
    r"truth_accuracy": "accuracy of the true probabilities",
    r"seasonal_last_value_rmse": "RMSE of the seasonal value",
    r"log_likelihood": "log-likelihood",
    r"accuracy@(\d+)": r"\1 shots",
    r"published_accuracy@(\d+)": r"published, \1 shots",
    r"(bound|risk|gap)@(\d+)": r"\1, \2 tasks",
    r"ratio_(\d+)": r"after \1 trials",
    r"ratio": "both",
    r"false": "share of false bounds",
    r"wins": "share of wins",
    r"growth": "mean growth",
    r"growth_q95": "growth, 95th percentile",
    r"below_level": "share below 95%",
    r"certificate_disjoint": "certificate for new classes",
    r"stochastic_error": "error of drawn networks",
    r"test_bound_estimate": '"Test bound"',
    r"published_test_bound": 'published "test bound"',
    r"warm_cpu_seconds": "warm start, CPU seconds",
    r"meta_cpu_seconds": "meta-training, CPU seconds",
    r"new_task_cpu_seconds": "a new task, CPU seconds",
    r"cpu_s(econds)?": "CPU seconds",
    r"wall_s": "seconds",
    r"image_ms": "milliseconds an image",
    r"image_cpu_ms": "CPU milliseconds",
    r"speed_?up": "speed-up",
    r"MiB_at_(\d+)_steps": r"MiB at \1 inner steps",
    r"step_ratio": "step, relative to 100 tasks",
    r"over_floor": "times the floor",
    r"(.*)_per_s": r"\1 a second",
    r"(.*)_(s|ms)": r"\1, \2",
    r"(.*)_us": r"\1, µs",
    r"(.*)_mb": r"\1, MB",
    # Settings.
    r"physionet_gcs": "PhysioNet GCS",
    r"physionet_hct": "PhysioNet HCT",
    r"cauchy": "Cauchy",
    r"berkeley": "Berkeley",
    r"london_exam": "London exams",
    r"(?:random_start|swaps|small)_(\d+)": r"\1 swaps",
    r"random_start_longer_(\d+)": r"\1 swaps, longer",
    r"cifar_fs_pretrained_(\d+)": r"\1-shot",
    r"(?:omniglot|cifar_fs)_(?:whole|frozen)_(\d+)": r"\1 rows",
    r"omniglot": "Omniglot",
    r"cifar_fs": "CIFAR-FS",
    r"(.*)_standin": r"\1 (stand-in)",
    r"(\d+)": r"\1 rows",
    # Methods.
    r"auto": "the default",
    r"mixed-lm": "mixed model",
    r"(context|nearest)-mean": r"\1 mean",
    r"last-value": "last value",
    r"linear-differences": "linear differences",
    r"no-meta-training": "no meta-training",
    r"fomaml": "first-order-maml",
    r"pacmaml_minus_pacoh": "pacmaml less pacoh",
    r"try_all_tasks": "trying all tasks",
}


def in_words(name: str) -> str:
    """As a cell of a table."""
    matches = ((re.fullmatch(pattern, name), words) for pattern, words in _WORDS.items())
    return next((match.expand(words) for match, words in matches if match), name).replace("_", " ")


def heading(name: str) -> str:
    """As the head of a column."""
    words = in_words(name)
    return "KL" if words == "kl" else words[:1].upper() + words[1:]
