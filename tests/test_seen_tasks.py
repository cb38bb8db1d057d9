"""Telling copies of training tasks from new tasks whose rows repeat by chance."""

import numpy as np
import pandas as pd
import pytest

from pacjax.tables.columns.inferring import infer_schema
from pacjax.tables.files.reading import read_table
from pacjax.tables.model.seen import Seen

SLEEP = "sleepstudy/sleepstudy.csv", "Subject", "Reaction", None
RADON = "radon/radon.csv", "county", "log.radon", ["basement"]
SURVEY = "computer_survey/computer_survey.csv", "respondent", "rating", None
GRADES = "london_exam/exam.csv", "school", "sex", ["normexam", "schgend"]
# This has a dozen different rows in all.
BANDS = "london_exam/exam.csv", "school", "intake", ["sex", "schgend"]


def halves(real_data, path, task, target, features):
    """Half of the tasks by groups, the other half, and a function that hashes a frame."""
    frame = pd.read_csv(real_data / path)
    schema = infer_schema(read_table(frame, []), task, target, features)
    known, new = (frame[pd.factorize(frame[task])[0] % 2 == i] for i in (0, 1))
    return known.groupby(task), new, lambda rows: Seen.of(schema.group(read_table(rows, [])))


@pytest.mark.parametrize("data", [SLEEP, RADON, SURVEY, GRADES, BANDS], ids=lambda data: data[2])
def test_rows_that_repeat_by_chance_pass_and_reordered_copies_do_not(real_data, data):
    known, new, seen = halves(real_data, *data)
    assert not seen(known.obj).same_rows(seen(new[new.duplicated(data[1], keep=False)])).any()
    assert seen(known.obj).same_rows(seen(known.obj[::-1])).all()


@pytest.mark.parametrize(("data", "rows"), [(SLEEP, 2), (RADON, 2), (SURVEY, 5), (BANDS, -1)])
def test_a_table_of_shortened_copies_is_recognised(real_data, data, rows):
    known, _, seen = halves(real_data, *data)
    assert seen(known.obj).same_rows(seen(known.head(rows))).mean() > 0.5


@pytest.mark.parametrize(("data", "rows"), [(SLEEP, 3), (SURVEY, 15), (GRADES, 40), (BANDS, 40)])
def test_one_shortened_copy_among_new_tasks_is_singled_out(real_data, data, rows):
    known, new, seen = halves(real_data, *data)
    copy = known.get_group(known.size().idxmax()).tail(rows).assign(**{data[1]: 0})
    found = seen(known.obj).same_rows(seen(pd.concat([new, copy])))
    assert np.flatnonzero(found).tolist() == [0]


@pytest.mark.parametrize("data", [SLEEP, SURVEY, GRADES], ids=lambda data: data[2])
def test_a_task_that_is_there_twice_is_found(real_data, data):
    known, _, seen = halves(real_data, *data)
    copies = known.obj.assign(**{data[1]: known.obj[data[1]] + 1000})
    assert 0 < seen(pd.concat([known.obj, copies])).repeats().sum() <= known.ngroups
    assert not seen(known.head(1)).repeats().any()


@pytest.mark.parametrize("data", [SLEEP, RADON, SURVEY, GRADES, BANDS], ids=lambda data: data[2])
def test_prefixes_pass_new_tasks_and_know_reordered_copies(real_data, data):
    known, new, seen = halves(real_data, *data)
    targets = pd.factorize(known.obj.sort_values(data[1], key=lambda a: a.astype(str))[data[2]])[0]
    kept = seen(known.obj).shortened(targets)
    assert not kept.same_rows(seen(new[new.duplicated(data[1], keep=False)])).any()
    assert kept.same_rows(seen(known.obj[::-1])).all()


def test_a_name_is_known_in_another_spelling():
    old, new = (
        read_table(pd.DataFrame({"id": names, "x": [1, 2, 3], "y": 0}), [])
        for names in (["7.0", "A b", "007"], ["7", "a  B", "07"])
    )
    schema = infer_schema(old, "id", "y")
    found = Seen.of(schema.group(old)).same_names(Seen.of(schema.group(new)))
    assert found.tolist() == [False, True, True]


def test_rows_that_repeat_by_chance_are_no_copies():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"task": np.arange(1200) // 6, "x": 0, "y": rng.integers(1, 5, 1200)})
    schema = infer_schema(read_table(frame, []), "task", "y", None)
    assert len(schema.group(read_table(frame, [])).y) == 1200
