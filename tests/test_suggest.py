"""Suggesting the next rows of a table, from Python and by the commands."""

import logging

import jax
import numpy as np
import pandas as pd
import pytest

import pacjax
from pacjax import tables
from tests.searches import reactions
from tests.support import DATA
from tests.tables import run, succeed

HISTORY = pd.concat([reactions(seed, 20) for seed in range(6)], ignore_index=True)
NEW = reactions(20, 200, "new").set_axis(range(1000, 1200))
ALL = NEW.drop(columns=["batch", "waste"])
ROLES = {"task": "batch", "target": "waste", "num_steps": 1}


@pytest.fixture(scope="module")
def model():
    return tables.fit(HISTORY, goal="minimize", **ROLES)


def replay(model, table, trials):
    tried = []
    for _ in range(trials):
        tried += model.suggest(table.drop(columns="waste"), table.loc[tried]).index.tolist()
    return tried


def test_a_search_finds_the_best_rows_soon_and_never_compiles(model, caplog):
    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        tried = replay(model, NEW, 8)
    assert not caplog.records
    assert len(set(tried)) == 8
    assert NEW["waste"].rank()[tried].min() <= 2
    pd.testing.assert_frame_equal(model.suggest(ALL), ALL.loc[tried[:1]])


def test_a_table_gives_the_suggestions_of_its_arrays(model):
    def x(table):
        return pd.get_dummies(table[["dose", "heat", "solvent"]]).to_numpy(float)

    searches = [(x(rows), rows["waste"]) for _, rows in HISTORY.groupby("batch")]
    prior, tried = pacjax.search.fit(searches, goal="minimize"), (x(NEW)[:4], NEW["waste"][:4])
    wanted = NEW.index[pacjax.search.suggest(prior, x(NEW), tried, count=3)]
    assert model.suggest(ALL, NEW[:4], count=3).index.tolist() == wanted.tolist()


def test_the_candidates_own_results_are_never_read(model):
    found = [model.suggest(table, NEW[:3], count=2) for table in (ALL, NEW.assign(waste="?!"))]
    assert found[0].index.tolist() == found[1].index.tolist()


def test_results_among_the_candidates_are_pointed_out_if_there_is_no_context(model, caplog):
    model.suggest(NEW, NEW[:3])
    model.suggest(NEW.assign(waste=np.nan))
    assert not caplog.text
    model.suggest(NEW)
    assert "has results in 'waste', which are not read" in caplog.text


@pytest.mark.parametrize(
    ("candidates", "context", "message"),
    [
        (ALL.drop(columns="dose"), None, "no column 'dose'.* name it in `exclude`"),
        (ALL, NEW[:3].drop(columns="dose"), "context has no column 'dose'.* `exclude`"),
        (ALL, NEW[:3].assign(waste=[1, 2, "failed"]), "'failed'.* missing. If a trial failed"),
        (NEW.assign(batch="New"), NEW[:3], "candidate table has a task 'New'"),
        (ALL[:1].assign(time=2), NEW[:1].assign(time=1), r"settings \('dose', 'heat', 'solvent'\)"),
        (pd.concat([ALL] * 6).assign(solvent=range(1200)), None, "1,200 texts .* never saw"),
    ],
)
def test_a_mistake_is_told_in_the_terms_of_a_search(model, candidates, context, message):
    with pytest.raises(ValueError, match=message):
        model.suggest(candidates, context)


def test_a_goal_changes_no_prediction_and_without_one_nothing_is_suggested(model, tmp_path):
    plain = tables.fit(HISTORY, **ROLES)
    pd.testing.assert_frame_equal(model.predict(NEW, NEW[:3]), plain.predict(NEW, NEW[:3]))
    plain.save(tmp_path / "m")
    status, _, err = run(f"suggest {tmp_path}/m --candidates absent.csv --out -")
    assert status == 2
    assert "without a goal" in err
    assert "--goal minimize or --goal maximize" in err


def test_a_trial_without_a_result_counts_as_running(model, caplog):
    batch = model.suggest(ALL, NEW[:3], count=3)
    running = pd.concat([NEW[:3], NEW.loc[batch.index[:2]].assign(waste=np.nan)])
    assert model.suggest(ALL, running).index[0] == batch.index[2]
    assert "2 rows with 'waste' missing" in caplog.text
    assert "still running" in caplog.text
    assert len(model.suggest(ALL, NEW[:3].assign(waste=None))) == 1


def test_the_last_candidates_come_with_a_warning_and_then_an_error(model, caplog):
    assert sorted(model.suggest(ALL[:5], NEW[:3], count=4).index) == [1003, 1004]
    assert "only 2 untried settings" in caplog.text
    with pytest.raises(ValueError, match="No candidates are left"):
        model.suggest(ALL[:3], NEW[:3])


def test_a_candidate_that_lacks_a_setting_is_left_out(model, caplog):
    best = model.suggest(ALL).index[0]
    gappy = ALL.assign(dose=ALL["dose"].drop([1000, best]))
    pd.testing.assert_frame_equal(
        model.suggest(gappy, count=3), model.suggest(gappy.dropna(), count=3)
    )
    assert "2 rows with 'dose' missing" in caplog.text
    with pytest.raises(ValueError, match="leaves no candidate"):
        model.suggest(ALL.assign(solvent=None))


def test_each_task_is_searched_with_its_own_trials(model, caplog):
    other = reactions(21, 50, "another")
    both, tried = pd.concat([NEW, other]), pd.concat([other[:4], HISTORY, NEW[:4]])
    alone = [model.suggest(rows, rows[:4], count=2) for rows in (NEW, other)]
    pd.testing.assert_frame_equal(model.suggest(both, tried, count=2), pd.concat(alone))
    assert model.suggest(NEW, other).index.tolist() == model.suggest(NEW).index.tolist()
    assert "has no trials of 'new'" in caplog.text
    for candidates, context in ((ALL, tried), (both, NEW.drop(columns="batch"))):
        with pytest.raises(ValueError, match=r"several tasks .* names none"):
            model.suggest(candidates, context)


def test_categories_that_training_never_saw_are_told_apart_and_learned(model):
    rows = reactions(22, 40, "new")
    kinds = [rows.assign(solvent=s, waste=rows["waste"] + w) for s, w in (("x", 0), ("y", 99))]
    both = pd.concat(kinds, ignore_index=True)
    tried = both.iloc[[0, 1, 2, 3, 40, 41, 42, 43]]
    assert set(model.suggest(both, tried, count=3)["solvent"]) == {"x"}
    assert model.suggest(both.iloc[[5, 45]], both.iloc[[5]]).index.tolist() == [45]


def test_a_setting_that_never_varied_in_training_is_searched_too():
    model = tables.fit(HISTORY.assign(time=5), goal="minimize", **ROLES)
    rows = pd.concat([NEW[:1]] * 40, ignore_index=True).assign(time=range(40))
    assert 27 in replay(model, rows.assign(waste=abs(rows["time"] - 27.2)), 12)


def test_labels_take_no_goal():
    with pytest.raises(ValueError, match="needs a target of numbers"):
        tables.fit(HISTORY, task="batch", target="solvent", goal="maximize")


def test_the_commands_maximize_and_copy_the_chosen_rows_as_text(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    HISTORY.assign(waste=-HISTORY["waste"]).to_csv("earlier.csv", index=False)
    ALL.assign(note="=1+1", code="007").to_csv("all.csv", index=False, sep=";", decimal=",")
    NEW[:3].assign(waste=-NEW["waste"]).to_excel("tried.xlsx", index=False)
    succeed("fit earlier.csv --task batch --target waste --goal maximize --steps 1 --out m")
    out = succeed("suggest m --candidates all.csv --context tried.xlsx --count 2 --out next.csv")
    assert out == "Wrote 2 suggestions to next.csv.\n"
    written = pd.read_csv("next.csv", decimal=",", dtype={"code": str})
    assert written["heat"].tolist() == model.suggest(ALL, NEW[:3], count=2)["heat"].tolist()
    assert (written["note"][0], written["code"][0]) == ("'=1+1", "007")
    assert "to maximize" in str(tables.load("m"))
    assert run("suggest m --candidates all.csv --out all.csv").status == 2


def test_a_saved_model_suggests_what_it_did_when_it_was_saved(tmp_path):
    model, rows = tables.load(DATA / "search-v2.safetensors"), pd.read_csv(DATA / "search-v2.csv")
    model.save(tmp_path / "again")
    for loaded in (model, tables.load(tmp_path / "again")):
        found = loaded.suggest(rows, rows.dropna(subset="waste"), count=4)
        assert found["turn"].tolist() == [1, 2, 3, 4]
