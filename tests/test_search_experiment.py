"""The search experiment's baselines, folds and summary, on cases with known answers."""

import itertools
import json
import sys

import numpy as np
import pandas as pd
import pytest

from experiments.search import __main__ as experiment
from experiments.search import baselines, protocol, study, summary
from tests.searches import reactions

TABLE = pd.concat([reactions(seed, 24) for seed in range(5)]).rename(
    columns={"batch": "task", "waste": "loss"}
)


def task(losses):
    x = np.arange(len(losses), dtype=float)[:, None]
    return protocol.Search("t", pd.DataFrame(x), x, np.array(losses, float))


def test_random_search_is_the_mean_over_all_orders():
    losses = [3, 0, 10, 3, 1]
    wanted = np.mean([np.minimum.accumulate(o) for o in itertools.permutations(losses)], axis=0)
    np.testing.assert_allclose(baselines.random_search(task(losses)), 10 * wanted, atol=1e-9)


def test_the_portfolio_follows_the_best_on_average_with_what_helps_the_others():
    history = [task([0, 1, 9, 9]), task([0, 1, 9, 9]), task([8, 9, 0, 9])]
    policy = baselines.portfolio(history)(history[0].x)
    assert (policy([], []), policy([0], [0])) == (0, 2)


@pytest.mark.parametrize("drawing", [0, 1])
def test_each_task_is_new_once_and_never_in_its_own_history(drawing):
    names = []
    for history, new in protocol.folds(protocol.searches_of(TABLE), drawing):
        assert {task.name for task in history}.isdisjoint(task.name for task in new)
        names += [task.name for task in new]
    assert sorted(names) == sorted(set(TABLE["task"]))
    assert (names == sorted(names)) == (drawing == 0)


def test_a_scrambled_history_keeps_its_ranges_and_categories():
    history = protocol.searches_of(TABLE)
    x, mixed = (
        np.vstack([t.x for t in h])
        for h in (history, protocol.scrambled(history, np.random.default_rng(0)))
    )
    assert (mixed[:, 2:].sum(axis=1) == 1).all()
    np.testing.assert_allclose(np.median(mixed[:, :2], 0), np.median(x[:, :2], 0), rtol=0.05)
    assert np.abs(mixed - x).max() > 10


def test_the_ratio_is_to_each_cells_best_baseline_and_no_zero_decides_it():
    def row(method, early, late):
        return {"method": method, "regrets": [early] * 10 + [late] * 10}

    drawing = [row(study.OURS, 8, 0), row(study.TREES, 2, 9), row(study.REVERSED, 1, 1)]
    found = summary.ratios({"a": ([drawing], [row("TPE", 5, 3)])})
    assert [row["value"] for row in found] == pytest.approx([4, 0.25, 1])


def test_the_quick_preset_writes_a_report_and_a_plot(tmp_path, monkeypatch):
    (tmp_path / "tuning").mkdir()
    TABLE.to_parquet(tmp_path / "tuning/deepar.parquet")
    flags = f"--preset quick --data {tmp_path} --out {tmp_path}/out.json"
    monkeypatch.setattr(sys, "argv", ["search", *flags.split()])
    experiment.main()
    rows = json.loads((tmp_path / "out.json").read_text())["rows"]
    early = {row["method"]: row["value"] for row in rows if row["metric"] == "regret_5"}
    assert early[study.OURS] < early[study.RANDOM] / 2
    assert (tmp_path / "out.png").stat().st_size > 10_000
