"""A saved model gives no training row back, and still knows its training tasks."""

import functools
import itertools

import jax
import numpy as np
import optax
import pandas as pd
import pytest
import safetensors.numpy

import pacjax
from pacjax.certificates import prefixes
from pacjax.certificates.checks import require_unseen
from pacjax.certificates.seen import Hashes
from pacjax.data.fingerprints import as_numbers
from pacjax.data.ledger import PREFIXES, entries, ledger_of, prefixes_in
from pacjax.search import space
from pacjax.tables.files.reading import read_table
from pacjax.tables.model.seen import Seen
from tests.searches import bowl
from tests.support import DATA, KEY, toy_tasks

COLUMNS = ["age", "dose", "visit", "score"]
GP = pacjax.pacoh(pacjax.base.gp())


def patients(seed, count, visits):
    """Whole numbers, few enough to try them all."""
    rng, who = np.random.default_rng(seed), np.arange(count * visits) // visits
    age, dose, level = (rng.integers(*ends, count)[who] for ends in ((20, 80), (1, 6), (0, 12)))
    score, visit = level + rng.integers(0, 8, len(who)), np.arange(len(who)) % visits
    names = [f"{seed}-{i}" for i in who]
    return pd.DataFrame({"who": names, "age": age, "dose": dose, "visit": visit, "score": score})


def reloaded(table, tmp_path):
    model = pacjax.tables.fit(table, task="who", target="score", method="pacoh-gp", num_steps=0)
    model.save(tmp_path / "model")
    return pacjax.tables.load(tmp_path / "model")


def hashes_of(model, table):
    return Seen.of(model._schema.group(read_table(table, [])))


def matching(known, guesses):
    kinds = prefixes.task_kinds(guesses.sizes)
    return prefixes.task_chances(known, guesses._task_hashes(), kinds) < 1


def holds_any(path, numbers):
    content = path.read_bytes()
    return any(number.tobytes() in content for number in numbers)


@pytest.mark.parametrize("visits", [1, 2])
def test_a_grid_of_guesses_reads_no_task_back_from_a_model_of_a_table(visits, tmp_path):
    table = patients(0, 30, visits)
    model = reloaded(table, tmp_path)
    own = hashes_of(model, table)
    assert not holds_any(tmp_path / "model", [*own.rows, *own._task_hashes()])
    assert "seen" not in safetensors.numpy.load_file(tmp_path / "model")
    assert matching(model._seen.prefixes, own).all()
    grid = np.array([*itertools.product(range(20, 80), range(1, 6), *[range(19)] * visits)])
    guesses = pd.DataFrame(grid[:, :2].repeat(visits, 0), columns=COLUMNS[:2])
    place = np.arange(len(guesses))
    guesses = guesses.assign(who=place // visits, visit=place % visits, score=grid[:, 2:].ravel())
    # Of the guesses that match, under one in twenty is right.
    assert matching(model._seen.prefixes, hashes_of(model, guesses)).sum() > 20 * 30


def test_knowing_a_tasks_inputs_does_not_give_its_targets(tmp_path):
    table = patients(0, 30, 4)
    known = reloaded(table, tmp_path)
    # Even the patient's own range of scores is known here.
    for _, rows in itertools.islice(table.groupby("who"), 3):
        scores = rows["score"].min() + np.array([*itertools.product(range(8), repeat=4)])
        guesses = rows.iloc[np.arange(scores.size) % 4]
        guesses = guesses.assign(who=np.arange(scores.size) // 4, score=scores.ravel())
        assert matching(known._seen.prefixes, hashes_of(known, guesses)).sum() > 20


def test_a_grid_of_guesses_reads_no_row_back_from_a_saved_learner(tmp_path):
    rows = patients(0, 30, 1)[COLUMNS].to_numpy(float)[:, None]
    tasks = pacjax.TaskSet.from_arrays(rows[..., :3], rows[..., 3])
    pacjax.save(tmp_path / "model", GP, pacjax.fit(KEY, GP, tasks, optax.sgd(0.1), 0)[0])
    seen = safetensors.numpy.load_file(tmp_path / "model")["seen"]
    assert len(entries(seen, PREFIXES)) == len(seen)
    grid = np.array([*itertools.product(range(20, 80), range(1, 6), [0], range(19))], float)
    guesses = ledger_of(pacjax.TaskSet.from_arrays(grid[:, None, :3], grid[:, None, 3]))
    assert matching(prefixes_in(seen), Hashes.of_ledger(guesses)).sum() > 20 * 30
    with pytest.raises(ValueError, match="trained or validated on 30 of these 30"):
        require_unseen(tasks, pacjax.load(tmp_path / "model")[1], "It", "")


@pytest.mark.parametrize("visits", [2, 6])
def test_a_saved_model_knows_its_table_renamed_and_reordered(visits, tmp_path):
    table = patients(0, 30, visits)
    model = reloaded(table, tmp_path)
    copy = table.assign(who="new " + table["who"]).sample(frac=1, random_state=0)
    with pytest.raises(ValueError, match=r"30 of the 30 tasks .* have the rows"):
        model.certify(copy, 1, tolerance=1)
    assert not model._seen.same_rows(hashes_of(model, patients(1, 30, visits))).any()


def test_a_saved_learner_singles_out_one_copy_and_knows_tasks_cut_short(tmp_path):
    def tasks_of(seed):
        return [*np.random.default_rng(seed).normal(size=(40, 2, 8))]

    known, new = tasks_of(0), tasks_of(1)
    state, _ = pacjax.fit(KEY, GP, pacjax.stack_tasks(map(tuple, known)), optax.sgd(0.1), 0)
    pacjax.save(tmp_path / "model", GP, state)

    def check(tasks):
        shared = pacjax.load(tmp_path / "model")[1]
        require_unseen(pacjax.stack_tasks(map(tuple, tasks)), shared, "It", "")

    check(new)
    with pytest.raises(ValueError, match=r"1 of these 41 tasks \(the first is task 40\)"):
        check([*new, known[3][:, ::-1]])
    with pytest.raises(ValueError, match=r"trained or validated on 3\d of"):
        check([task[:, :3] for task in known])


@pytest.mark.parametrize(("levels", "size"), [(2, 6), (10, 1), (10, 4), (10**6, 2), (10**6, 30)])
def test_new_tasks_are_seldom_taken_for_known_ones(levels, size):
    rng, owners = np.random.default_rng(0), np.arange(40).repeat(size)

    def drawn():
        return Hashes(np.zeros(40), rng.integers(2**63, size=len(owners), dtype=np.uint64), owners)

    pairs = (
        (drawn().shortened(rng.integers(levels, size=len(owners))), drawn()) for _ in range(300)
    )
    assert sum(known.same_rows(new).any() for known, new in pairs) <= 2


def test_saving_an_older_model_of_a_table_again_removes_its_hashes(tmp_path):
    old = DATA / "table-regressor-v2.safetensors"
    hashes = safetensors.numpy.load_file(old)
    pacjax.tables.load(old).save(tmp_path / "model")
    assert not holds_any(tmp_path / "model", [*hashes["table/rows"], *hashes["seen"].view("u8")])
    for model in map(pacjax.tables.load, (old, tmp_path / "model")):
        assert model._seen.same_rows(hashes_of(model, DATA / "table.csv")).all()


def test_saving_an_older_learner_again_removes_its_hashes(tmp_path):
    learner, shared = pacjax.load(DATA / "arrays-v2.safetensors")
    state, _ = pacjax.fit(KEY, learner, toy_tasks(), optax.sgd(0.1), 0, start=shared)
    pacjax.save(tmp_path / "model", learner, state)
    again = pacjax.load(tmp_path / "model")[1]
    assert not np.isin(as_numbers(jax.device_get(shared.seen)), as_numbers(again.seen)).any()
    with pytest.raises(ValueError, match="trained or validated on 10 of these 10"):
        require_unseen(toy_tasks(), again, "It", "")


def test_the_centres_of_a_search_are_no_trials():
    searches = [bowl(seed, 20) for seed in range(5)]
    prior = pacjax.search.fit(searches, goal="minimize")
    ranks = space.ranks(prior.knots, np.concatenate([x for x, _ in searches]))
    trials = space.warped(prior.relevance, space.segments(ranks))
    assert not np.isclose(trials[:, None], prior.centres, atol=1e-6).all(axis=-1).any()


def test_no_input_belongs_to_a_single_task_but_in_a_search():
    table = patients(0, 30, 4).assign(remark="fine", weight=np.arange(120.0) % 7)
    table.loc[[5, 6], "remark"], table.loc[[20, 40], "remark"] = "a rare illness", "a cold"
    table.loc[9, "weight"] = np.nan
    fit = functools.partial(
        pacjax.tables.fit, table, task="who", target="score", method="pacoh-gp", num_steps=0
    )
    schema = fit()._schema
    assert "rare illness" not in repr(schema)
    assert "rare illness" in repr(fit(goal="minimize")._schema)
    x = schema.group(read_table(table, [])).x.astype(float)
    # Or else some sum of the inputs would be zero in all tasks but one.
    x, rank = np.c_[x, np.ones(len(x))], functools.partial(np.linalg.matrix_rank, tol=1e-4)
    assert all(rank(x[np.arange(120) // 4 != task]) == rank(x) for task in range(30))
