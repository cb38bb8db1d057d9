"""`pacjax.tables` on frames with gaps, for numbers and for labels, against the commands."""

import json

import jax
import numpy as np
import pandas as pd
import pytest

import pacjax
from pacjax.data import summarize
from pacjax.tables.model import episodes
from pacjax.tables.model.methods import KINDS, METHODS
from tests.support import KEY, toy_tasks
from tests.tables import clinics, run, succeed

TARGETS = {"regression": "level", "classification": "outcome"}
NEW = clinics(seed=1, prefix="new")
SEEN, QUERY = NEW[NEW["visit"] < 4], NEW[NEW["visit"] >= 4].sample(frac=1, random_state=0)
FEATURES = ["dose", "ward"]


@pytest.fixture(scope="module")
def models():
    settings = {"task": "clinic", "features": FEATURES, "num_steps": 40}
    return {kind: pacjax.tables.fit(clinics(), target=t, **settings) for kind, t in TARGETS.items()}


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("kind", KINDS)
def test_python_on_frames_and_the_commands_on_files_agree(models, kind):
    model = models[kind]
    clinics().to_csv("train.csv", index=False, sep=";", decimal=",")
    flags = f"--task clinic --target {TARGETS[kind]} --features dose,ward --steps 40"
    status, _, err = run(f"fit train.csv {flags} --out model")
    assert (status, f"-> {kind}" in err, "feature dose: number" in err) == (0, True, True)
    with pd.ExcelWriter("new.xlsx") as book:
        SEEN.to_excel(book, sheet_name="seen", index=False)
        QUERY.to_excel(book, sheet_name="query", index=False)
    NEW.to_parquet("new.parquet")
    wanted = model.predict(QUERY, context=SEEN)
    pd.testing.assert_frame_equal(wanted[QUERY.columns], QUERY)
    for out, read in {
        "csv": pd.read_csv,
        "xlsx": pd.read_excel,
        "parquet": pd.read_parquet,
    }.items():
        succeed(f"predict model --context new.xlsx#seen --query new.xlsx#query --out out.{out}")
        found = read(f"out.{out}").set_axis(QUERY.index)
        pd.testing.assert_frame_equal(found.convert_dtypes(), wanted.convert_dtypes(), rtol=1e-12)
    metrics = json.loads(succeed("evaluate model new.parquet --shots 4 --json"))
    assert metrics == model.evaluate(NEW, shots=4).to_dict()
    certificate = json.loads(succeed("certify model new.parquet --shots 4 --tolerance 1 --json"))
    assert certificate["statement"] == str(model.certify(NEW, shots=4, tolerance=1))
    assert "is also an input" in run("predict model --query new.xlsx#query --out new.xlsx").err


def test_a_classifier_gives_labels_and_probabilities_and_learns_from_the_context(models):
    model = models["classification"]
    adapted, prior = model.predict(QUERY, context=SEEN, plot="a.png"), model.predict(QUERY)
    probs = adapted.iloc[:, -3:]
    assert list(adapted.columns[-4:]) == ["label", "prob_high", "prob_low", "prob_mid"]
    np.testing.assert_allclose(probs.sum(axis=1), 1)
    assert (probs.idxmax(axis=1) == "prob_" + adapted["label"]).all()
    right, right_before = ((rows["label"] == rows["outcome"]).mean() for rows in (adapted, prior))
    assert right > right_before > QUERY["outcome"].value_counts(normalize=True).max()


@pytest.mark.parametrize("kind", KINDS)
def test_a_certificate_measures_what_predict_does_and_says_which_rows_it_covers(models, kind):
    target, model = TARGETS[kind], models[kind]
    table = NEW.assign(**{target: NEW[target].mask(NEW["clinic"] == "new0")})
    if kind == "classification":
        table.loc[(table["visit"] % 5 == 1) & table[target].notna(), target] = "never seen"
    known = table.dropna(subset=target)
    context = known.groupby("clinic").head(4)
    rows = model.predict(known.drop(context.index), context=context)
    wrong = (
        rows["label"] != rows[target] if "label" in rows else abs(rows["mean"] - rows[target]) > 1
    )
    certificate = model.certify(table, shots=4, tolerance=1, order_by="visit")
    assert certificate.empirical_risk == pytest.approx(wrong.groupby(rows["clinic"]).mean().mean())
    assert (certificate.num_tasks, certificate.num_left_out) == (23, 1)
    covered = (
        f"only rows with {target!r} and 'visit' filled in ({len(table) - len(known)} rows left"
    )
    assert covered in str(certificate)
    assert "its first 4 rows by 'visit'" in str(certificate)


def test_a_label_unseen_in_training_is_counted_and_keeps_the_json_valid(models):
    models["classification"].save("model")
    NEW.replace({"outcome": {"mid": "medium"}}).to_csv("new.csv", index=False)
    _, out, err = run("evaluate model new.csv --shots 4 --json")
    assert json.loads(out)["log_likelihood"] is None
    count = sum(NEW["outcome"] == "mid")
    assert f"{count} rows with a label unseen in training ('medium'; first at line" in err


def test_certify_points_out_that_equal_tasks_are_usual():
    row = np.arange(160)
    same = pd.DataFrame({"who": row // 2, "x": row % 40, "y": row % 2 == 0})
    model = pacjax.tables.fit(same[:80], task="who", target="y", method="maml", num_steps=0)
    with pytest.raises(ValueError, match=r"rows_coincide=True.*40 equal another"):
        model.certify(same[80:], 1)
    assert model.certify(same[80:], 1, rows_coincide=True).num_tasks == 40


def test_a_text_query_is_copied_as_it_is_to_text_and_with_types_to_a_frame(models, tmp_path):
    (tmp_path / "q.csv").write_text("clinic;Dose;ward;zip\n007;1,50;north;01\n")
    rows = models["regression"].predict("q.csv", out="out.tsv", plot="out.svg")
    assert rows.iloc[0, :4].tolist() == ["007", 1.5, "north", "01"]
    assert "\n007\t1,50\tnorth\t01\t" in (tmp_path / "out.tsv").read_text()
    assert "clinic 007" in (tmp_path / "out.svg").read_text()


def test_a_loaded_model_is_not_overwritten_by_its_predictions(models):
    models["regression"].save("model")
    loaded = pacjax.tables.load("model")
    with pytest.raises(ValueError, match="is also an input"):
        loaded.predict(QUERY, out="model")
    loaded.save("model")


def test_evaluate_takes_a_numbered_column_skips_a_total_and_refuses_known_names(models):
    table = pd.concat(
        [NEW.replace("new0", "old0"), pd.DataFrame({"clinic": ["Total"], "level": 9})]
    )
    table = table.rename(columns={"visit": 0})
    with pytest.raises(ValueError, match=r"1 of the 24 tasks .* have the names of .*\('old0'\)"):
        models["regression"].evaluate(table, 4, order_by=0)
    metrics = models["regression"].evaluate(table, 4, order_by=0, names_coincide=True)
    assert metrics.num_left_out == 0
    wanted = models["regression"].evaluate(NEW, 4, order_by="visit")
    assert metrics.to_dict() == pytest.approx(wanted.to_dict())


def test_certify_refuses_a_task_that_is_there_twice(models):
    twice = pd.concat([NEW, NEW[:12].assign(clinic="other")])
    with pytest.raises(ValueError, match=r"1 of the 25 tasks .* repeat another of them \('other'"):
        models["regression"].certify(twice, 4, tolerance=1)


def test_task_names_that_differ_in_leading_zeros_are_pointed_out(models, caplog):
    models["regression"].predict(QUERY, context=SEEN.assign(clinic="0" + SEEN["clinic"]))
    assert "task 'new0' is not the context's '0new0'" in caplog.text


def test_a_context_over_the_limit_is_cut_and_says_so(models, monkeypatch, caplog):
    monkeypatch.setattr(episodes, "MAX_CONTEXT_ROWS", 4)
    same = NEW.loc[NEW.dropna().groupby("clinic").head(1).index.repeat(9)]
    cut = models["regression"].predict(QUERY, context=same)
    assert "only 4 context rows are used, drawn at random" in caplog.text
    four = models["regression"].predict(QUERY, context=same.groupby("clinic").head(4))
    pd.testing.assert_frame_equal(cut, four)


@pytest.mark.parametrize("name", METHODS)
def test_every_method_classifies_or_refuses(name):
    if not METHODS[name].classifies:
        with pytest.raises(ValueError, match=f"{name}'` predicts numbers only.*auto, pacoh-nn"):
            pacjax.tables.fit(NEW, task="clinic", target="outcome", features="dose", method=name)
        return
    learner, tasks = METHODS[name].learner("classification"), toy_tasks("classification")

    def predict(data):
        shared, _ = learner.init(KEY, summarize(tasks))
        return learner.predict(learner.adapt(KEY, shared, data), data.x)

    assert jax.eval_shape(predict, tasks[0].data).log_probs.shape == (8, 3)
