"""Generators against their stated laws, and readers against known figures of the real files."""

import zipfile

import h5py
import numpy as np
import pytest
import scipy.io

from pacjax import environments
from tests.support import KEY


def rmse(tasks, predict):
    return np.mean([np.sqrt(np.mean((task.query.y - predict(task)) ** 2)) for task in tasks])


def test_sinusoids_have_the_stated_coefficients():
    fits = []
    for (x, y, _), *_ in environments.sinusoid(KEY, 1000, 40):
        design = np.hstack([x, np.ones_like(x), np.sin(1.5 * x), np.cos(1.5 * x)])
        (slope, offset, sine, cosine), squares, *_ = np.linalg.lstsq(design, y)
        phase = np.arctan2(-cosine, sine) / 1.5
        fits.append([slope, offset, np.hypot(sine, cosine), phase, np.sqrt(squares[0] / 36)])
    np.testing.assert_allclose(np.mean(fits, axis=0), [0.5, 5, 1, 0, 0.1], atol=0.02)
    np.testing.assert_allclose(np.std(fits, axis=0)[:4], [0.2, 0.1, 0.6 / 12**0.5, 0.1], rtol=0.1)


def test_cauchy_tasks_have_the_stated_mean_and_covariance():
    rows = environments.cauchy(KEY, 1000, 20).data
    x, y = np.reshape(rows.x, (1000, 20, 2)), np.reshape(rows.y, (1000, 20))
    bumps = [1 / (np.pi * (1 + ((x - centre) ** 2).sum(axis=-1))) for centre in (-1, 2)]
    residuals = y - (1 + 6 * bumps[0] + 3 * bumps[1])
    covariances = 0.04 * np.exp(-((x[:, None] - x[:, :, None]) ** 2).sum(-1)) + 0.0025 * np.eye(20)
    white = np.linalg.solve(np.linalg.cholesky(covariances), residuals[..., None])
    assert (white.mean(), white.std()) == pytest.approx((0, 1), abs=0.03)
    assert -7.5 < x.min() < -7
    assert 4.9 < x.max() < 5


@pytest.mark.parametrize(
    ("variable", "sizes", "last", "average"),
    [("GCS", (1450, 8, 44), 1.238, 2.002), ("HCT", (624, 4, 16), 2.538, 3.009)],
)
def test_physionet_has_its_known_baselines(real_data, variable, sizes, last, average):
    training, validation, test = environments.physionet(
        real_data / "physionet2012" / "set-a.tar.gz", variable
    )
    assert (len(training), len(validation), len(test)) == (100, 500, 500)
    assert (training.sizes.sum(), training.sizes.min(), training.sizes.max()) == sizes
    assert rmse(test, lambda task: task.data.y[-1]) == pytest.approx(last, abs=5e-4)
    assert rmse(test, lambda task: task.data.y.mean()) == pytest.approx(average, abs=2e-3)


def test_physionet_reads_a_zip_or_a_folder_and_averages_each_hour(tmp_path):
    times = "00:10", "00:50", "01:00", "02:00", "24:59", "25:00", "48:00"
    record = "Time,Parameter,Value\r\n" + "".join(f"{t},GCS,{i}\r\n" for i, t in enumerate(times))
    with zipfile.ZipFile(tmp_path / "set-a.zip", "w") as archive:
        for number in range(101):
            archive.writestr(f"set-a/{number}.txt", record)
        archive.extractall(tmp_path)
    for name in ("set-a.zip", "set-a"):
        ((context, query, _),) = environments.physionet(tmp_path / name, num_tasks=1).test
        assert (list(context.y), list(query.y)) == ([0.5, 2, 3, 4], [5])
    with pytest.raises(ValueError, match="only 0 test tasks for 'CGS'"):
        environments.physionet(tmp_path, "CGS")


def test_berkeley_has_its_known_baseline(real_data):
    training, _, test = environments.berkeley(real_data / "berkeley_sensor" / "berkeley_data.mat")
    assert training.data.x.shape == (36 * 288, 11)
    assert (set(test.data.sizes), set(test.query.sizes), len(test)) == ({144}, {288}, 10)
    assert rmse(test, lambda task: task.query.x[:, 9]) == pytest.approx(0.0558, abs=5e-5)


def test_berkeleys_validation_sensors_leave_training_and_spare_the_test_sensors(real_data):
    path = real_data / "berkeley_sensor" / "berkeley_data.mat"
    whole, _, test = environments.berkeley(path)
    training, validation, same = environments.berkeley(path, num_validation=6)
    np.testing.assert_array_equal(same.query.y, test.query.y)
    np.testing.assert_array_equal(training.data.y, whole[:30].data.y)
    np.testing.assert_array_equal(validation[0].data.y, whole[30].data.y[:144])
    # The file's first day, which no other task has.
    readings = scipy.io.loadmat(path, simplify_cells=True)["berkeley_data"]["data"]
    sensor = np.random.RandomState(29).permutation(46)[30]
    np.testing.assert_allclose(validation[0].query.y, readings[10:1441:10, sensor], rtol=1e-6)
    with pytest.raises(ValueError, match="leaves none"):
        environments.berkeley(path, num_validation=36)


def test_swissfel_on_a_made_up_file_of_its_format(tmp_path):
    for i, name in enumerate(["line_ucb_ascent", "line_ucb", "neldermead"]):
        (folder := tmp_path / "2018_10_31" / name / "data").mkdir(parents=True)
        with h5py.File(folder / "evaluations.hdf5", "w") as file:
            for run in range(3):
                records = np.zeros(450, [("x", float, 12), ("y", float)])
                records["x"], records["y"] = 3 * i + run, np.arange(450)
                file[f"1/{run}"] = records
    training, _, test = environments.swissfel(tmp_path)
    assert sorted(task.data.x[0, 0] for task in [*training, *test]) == list(range(9))
    assert [list(task.data.y) for task in training] == [list(range(200))] * 5
    assert sorted(test[0].rows.y.tolist()) == list(range(400))


@pytest.mark.parametrize("name", ["physionet", "berkeley", "swissfel"])
def test_a_missing_or_foreign_file_says_where_to_get_the_data(name, tmp_path):
    with pytest.raises(FileNotFoundError, match="from https://"):
        getattr(environments, name)(tmp_path / "missing")
    (tmp_path / "page").write_text("<html>Sign in</html>" * 20)
    with pytest.raises((ValueError, FileNotFoundError), match="from https://"):
        getattr(environments, name)(tmp_path / "page")
