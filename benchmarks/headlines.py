"""The README's summary tables, each from the committed results of one study."""

import collections
import json
import math
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks.report import Row, markdown

ROOT = Path(__file__).parents[1]

_PAPERS_TASKS = {
    "cauchy": "Cauchy",
    "physionet_hct": "PhysioNet HCT",
    "physionet_gcs": "PhysioNet GCS",
    "berkeley": "Berkeley sensors",
    "london_exam": "London exams",
}
_BASELINES = {
    "context-mean": "the context's mean",
    "last-value": "the last value",
    "linear-differences": "a linear model of differences",
    "mixed-lm": "a linear mixed model",
}
_STEPS = {
    "gp_map": "A small GP",
    "gp_svgd_5_points": "10 GP particles, 5 points",
    "gp_svgd": "10 GP particles, 30 points",
    "pacoh_nn": "PACOH-NN",
    "maml_1": "MAML, 1 inner step",
    "maml_5": "MAML, 5 inner steps",
    "conv4_maml": "MAML on Conv4",
    "mlap": "A large mean-field network",
}


def regression() -> str:
    """The default's RMSE, beside the best published one and the best simple baseline's."""
    found, lines = _figures("experiments/results/regression.json"), []
    for setting, name in _PAPERS_TASKS.items():
        rmse, published = found[setting, "rmse"], found[setting, "published_rmse"].values()
        baseline = min(_BASELINES.keys() & rmse.keys(), key=rmse.__getitem__)
        best = f"{min(published):#.3g}" if published else ""
        simple = f"{rmse[baseline]:#.3g}, {_BASELINES[baseline]}"
        lines.append([name, f"{rmse['auto']:#.3g}", best, simple])
    return markdown(["Tasks", "Default", "Best published", "Best simple baseline"], lines)


def classifiers() -> str:
    """CIFAR-FS, MNIST, Omniglot and LEOPARD, each figure beside its nearest comparison."""
    mnist, images, text = (
        _figures(f"experiments/results/{name}.json") for name in ("mnist", "images", "text")
    )

    def swaps(metric: str) -> list[float]:
        return [mnist[f"swaps_{count}", metric]["Catoni"] for count in (100, 200, 300)]

    def shots(method: str, metric: str = "accuracy") -> str:
        return _series(f"{text['mean', f'{metric}@{k}'][method]:.1%}" for k in (4, 8, 16))

    accuracy = images["omniglot", "accuracy"]
    pool, new = (
        _rounded_up(images["omniglot", metric]["class_means"])
        for metric in ("certificate", "certificate_disjoint")
    )
    one, five = (images[f"cifar_fs_pretrained_{k}", "accuracy"] for k in (1, 5))
    certified = _rounded_up(images["cifar_fs_pretrained_1", "certificate"]["pacmaml"])
    lines = [
        [
            "[CIFAR-FS](docs/images.md) on a frozen DINOv2, 5-way, 1 and 5 shots",
            f"PACMAML: {one['pacmaml']:.1%} and {five['pacmaml']:.1%}. At 95% confidence, the "
            f"1-shot error is below {certified} on episodes of the test images",
            f"The nearest mean: {one['nearest_mean']:.1%} and {five['nearest_mean']:.1%}. On "
            f"whitened features: {one['whitened_mean']:.1%} and {five['whitened_mean']:.1%}",
        ],
        [
            "[Pixel-swapped MNIST](docs/mnist.md), 100, 200 and 300 swaps",
            "A drawn network's error on further rows of each new task is certified at 90% "
            "confidence. The certificates average "
            + _series(map(_rounded_up, swaps("certificate"))),
            "Published, without sampling error: "
            + _series(f"{value:.3f}" for value in swaps("published_test_bound")),
        ],
        [
            "[Omniglot](docs/images.md), 5-way 1-shot",
            f"{accuracy['class_means']:.1%} accuracy. At 95% confidence each, the error is below "
            f"{pool} on episodes of the test images, and {new} on further characters",
            f"{accuracy['nearest_pixels']:.1%} from the nearest pixels",
        ],
        [
            "[LEOPARD texts](docs/text.md), 4, 8 and 16 shots",
            f"PACMAML: {shots('PACMAML')}",
            f"Published: {shots('PACMAML', 'published_accuracy')}. The nearest mean on our "
            f"encoder: {shots('nearest-mean')}",
        ],
    ]
    return markdown(["Study", "pacjax", "For comparison"], lines)


def speed() -> str:
    """Each step's lead over its fastest peer, on both CPUs."""
    cpus = [_figures(f"benchmarks/results/{name}.json") for name in ("speed", "speed_zen4")]

    def line(setting: str, name: str) -> list[str]:
        first, second = (of[setting, "speedup"] | of[setting, "speedup_other"] for of in cpus)
        peer = min(first, key=first.__getitem__)
        return [name, peer, f"{first[peer]:.2f}", f"{min(second.values()):.2f}"]

    header = ["Training step", "Fastest peer", "Our lead", "On a slower CPU"]
    return markdown(header, [line(*step) for step in _STEPS.items()])


def learners() -> str:
    """Each learner's error ratios by family and by number of tasks, and its coverage's range."""
    rows = json.loads((ROOT / "experiments/results/learners.json").read_text())["rows"]
    families = list(dict.fromkeys(row["setting"] for row in rows))

    def ratio(own: list[Row], names: list[str], tasks: int) -> str:
        values = [r["value"] for r in own if r["setting"] in names and r["tasks"] in (0, tasks)]
        return f"{sum(values) / len(values):.2f}" if values else ""

    counts, lines = sorted({row["tasks"] for row in rows} - {0}), []
    for method in dict.fromkeys(row["method"] for row in rows if row["method"] != "true-prior"):
        own = [row for row in rows if row["method"] == method]
        cells = [ratio(own, [name], 100) for name in families]
        cells += [ratio(own, families[:4], tasks) for tasks in counts]
        covered = [row["coverage"] for row in own if "coverage" in row]
        span = f"{min(covered):.1%} to {max(covered):.1%}" if covered else ""
        lines.append([method, *cells, span])
    lines.sort(key=lambda line: float(line[1 + len(families) + counts.index(100)] or "inf"))
    return markdown(["learner", *families, *(f"{n:,} tasks" for n in counts), "coverage"], lines)


HEADLINES: dict[str, Callable[[], str]] = {
    f.__name__: f for f in (regression, classifiers, speed, learners)
}


def _figures(path: str) -> dict[tuple[str, str], dict[str, float]]:
    """For each setting and metric, the methods' values."""
    found: dict[tuple[str, str], dict[str, float]] = collections.defaultdict(dict)
    for row in json.loads((ROOT / path).read_text())["rows"]:
        found[row["setting"], row["metric"]][row["method"]] = row["value"]
    return found


def _rounded_up(bound: float) -> str:
    """So that the printed figure is itself a bound."""
    return f"{math.ceil(round(1000 * bound, 9)) / 1000:.3f}"


def _series(figures: Iterable[str]) -> str:
    *first, last = figures
    return f"{', '.join(first)} and {last}"
