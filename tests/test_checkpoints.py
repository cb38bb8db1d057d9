"""Resuming within one process. `test_processes` kills real ones."""

import errno
import faulthandler
import functools
import os
import shutil
import signal

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
import pytest
from etils import epath

import pacjax
from pacjax.training import checkpoint_files
from tests.learners import GP, POINT
from tests.linear import SGD, WITH_STATE, linear
from tests.meshes import mesh_of
from tests.support import DATA, KEY, assert_trees_close, assert_trees_equal, pairs, toy_tasks

TASKS, VALIDATION = toy_tasks(), toy_tasks(seed=1)


def fit(num_steps, folder=None, **changes):
    arguments = {"key": KEY, "learner": WITH_STATE, "tasks": TASKS, "optimizer": SGD}
    arguments |= {"tasks_per_step": 6} | changes
    return pacjax.fit(num_steps=num_steps, checkpoint_dir=folder, **arguments)


def resume(num_steps, folder, **changes):
    """Fails if it would start afresh."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pacjax.training.loop.Record", None)
        return fit(num_steps, folder, **changes)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


@pytest.fixture
def saved(tmp_path):
    for num_steps in (10, 20):
        fit(num_steps, tmp_path)
    return tmp_path


def test_validation_and_early_stopping_resume_too(tmp_path):
    keywords = {"validation": VALIDATION, "patience": 300}
    wanted = fit(5000, **keywords)
    assert int(wanted[0].step) + 300 == len(wanted[1].objective) < 5000
    fit(int(wanted[0].step) + 150, tmp_path, **keywords)
    assert_trees_equal(resume(5000, tmp_path, **keywords), wanted)
    assert_trees_equal(resume(5000, tmp_path, **keywords), wanted)


def test_a_run_moves_between_device_counts(tmp_path):
    fit(10, tmp_path, mesh=mesh_of(tasks=4))
    resume(20, tmp_path)
    found = resume(30, tmp_path, mesh=mesh_of(tasks=3))
    assert_trees_close(found, fit(30))


def test_keys_half_precision_and_empty_arrays_survive(tmp_path):
    empty = optax.GradientTransformation(lambda _: np.zeros((0, 2)), lambda g, s, p=None: (g, s))
    noise = optax.add_noise(0.01, 0.5, jax.random.key(1))
    optimizer = optax.chain(empty, noise, optax.adam(0.01, mu_dtype="bfloat16"))
    fit(10, tmp_path, optimizer=optimizer)
    found, wanted = resume(20, tmp_path, optimizer=optimizer), fit(20, optimizer=optimizer)
    assert_trees_equal((found[0].shared, found[1]), (wanted[0].shared, wanted[1]))


def test_three_checkpoints_are_kept_and_other_files_left_alone(tmp_path):
    (tmp_path / "step-notes.txt").write_text("mine")
    fit(450, tmp_path, checkpoint_seconds=0, callback=lambda _: None)
    assert names(tmp_path) == [*(f"step-000000{n}" for n in (300, 400, 450)), "step-notes.txt"]


def test_the_learning_rate_may_change(saved):
    _, history = resume(30, saved, optimizer=optax.sgd(0.001, momentum=0.5))
    wanted = fit(30)[1].objective
    np.testing.assert_array_equal(history.objective[:21], wanted[:21])
    assert (history.objective[21:] != wanted[21:]).all()


def one_value_changed():
    changed = pairs()
    changed[4][1][2] += 1e-3
    return pacjax.stack_tasks(changed)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"learner": linear(with_state=True, shrinkage=0.5)}, "shrinkage is 0.5 here, and 0.0099"),
        ({"learner": linear()}, r"state\.local is None here, and 'float32\[10\]' there"),
        ({"optimizer": optax.adam(0.1)}, r"state\.optimizer_state/"),
        ({"tasks": TASKS[:9]}, r"tasks\.number is 9 here, and 10 there"),
        ({"tasks": TASKS[::-1]}, r"tasks\.checksum"),
        ({"tasks": one_value_changed()}, r"tasks\.checksum"),
        ({"validation": VALIDATION}, "the validation tasks"),
        ({"key": jax.random.key(1)}, "the key"),
        ({"tasks_per_step": 5}, "tasks_per_step is 5 here, and 6 there"),
    ],
)
def test_a_checkpoint_of_another_run_is_refused(saved, changes, message):
    with pytest.raises(ValueError, match=message):
        fit(30, saved, **changes)
    assert names(saved) == ["step-000000010", "step-000000020"]


def test_a_setting_of_a_named_learner_is_named(tmp_path):
    stand_in = WITH_STATE._replace(config=pacjax.pacoh(GP).config)
    fit(1, tmp_path, learner=stand_in)
    for other, message in (
        (pacjax.pacoh(GP, num_particles=4), r"learner\.num_particles is 4 here, and 1 there"),
        (pacjax.gohp(GP), "is 'gohp' here, and 'pacoh' there"),
    ):
        with pytest.raises(ValueError, match=message):
            fit(2, tmp_path, learner=stand_in._replace(config=other.config))


def test_a_keyword_bound_to_a_function_makes_another_run(tmp_path):
    bound = functools.partial(optax.sgd, momentum=0.9)
    plain, other = (pacjax.maml(POINT, inner_optimizer=f).config for f in (optax.sgd, bound))
    fit(1, tmp_path, learner=WITH_STATE._replace(config=plain))
    with pytest.raises(ValueError, match="momentum"):
        fit(2, tmp_path, learner=WITH_STATE._replace(config=other))


def test_another_model_to_build_on_makes_another_run(tmp_path):
    def built_on(value):
        def init(key, summary):
            shared, local = WITH_STATE.init(key, summary)
            centre = pacjax.Shared(np.full(2, value), {})
            return shared._replace(frozen={**shared.frozen, "base": centre}), local

        return WITH_STATE._replace(init=init)

    fit(1, tmp_path, learner=built_on(1.0))
    with pytest.raises(ValueError, match="the model that the learner builds on"):
        fit(2, tmp_path, learner=built_on(2.0))


def test_a_checkpoint_past_the_end_is_refused(saved):
    with pytest.raises(ValueError, match="at step 20, past num_steps=15"):
        fit(15, saved)


def flip(path):
    data = np.frombuffer(path.read_bytes(), np.uint8).copy()
    data[len(data) // 2 :: 16] ^= 1
    path.write_bytes(data.tobytes())


DAMAGE = {
    "flipped bits": flip,
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:20]),
    "deleted": lambda path: path.unlink(),
}


# After one read fails, Orbax leaves the others to finish with nobody waiting.
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize(
    ("damage", "pattern"),
    [
        *((damage, "**/d/*") for damage in DAMAGE),
        ("cut short", "*/_METADATA"),
        ("deleted", "*/*.ocdbt"),
    ],
)
def test_a_damaged_checkpoint_gives_way_to_the_one_before(saved, damage, pattern):
    for path in (saved / "step-000000020").glob(pattern):
        DAMAGE[damage](path)
    with pytest.warns(pacjax.CheckpointWarning, match="20 is damaged .* from step 10 instead"):
        assert_trees_equal(resume(20, saved), fit(20))
    damaged, *whole = names(saved)
    assert damaged.startswith("damaged-step-000000020")
    assert whole == ["step-000000010", "step-000000020"]


def test_damage_that_orbax_misses_is_caught_by_the_checksum(saved, monkeypatch):
    monkeypatch.setattr(checkpoint_files, "_checksum", lambda *_: np.zeros(32, np.uint8))
    with pytest.raises(ValueError, match=r"checksum does not match.* No whole checkpoint is left"):
        fit(30, saved)
    assert names(saved) == ["step-000000010", "step-000000020"]


def test_a_newer_format_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(checkpoint_files, "FORMAT_VERSION", 99)
        fit(10, tmp_path)
    with pytest.raises(ValueError, match=r"format version 99.* Upgrade"):
        fit(20, tmp_path)


@pytest.mark.parametrize("version", range(1, checkpoint_files.FORMAT_VERSION + 1))
def test_a_checkpoint_of_every_version_resumes_and_ages_out(tmp_path, version):
    # Written by `fit(110, folder, validation=VALIDATION)`.
    shutil.copytree(DATA / f"checkpoint-v{version}", tmp_path, dirs_exist_ok=True)
    found = resume(400, tmp_path, validation=VALIDATION, checkpoint_seconds=0)
    assert_trees_close(found, fit(400, validation=VALIDATION))
    assert len(names(tmp_path)) == 3
    assert "step-000000110" not in names(tmp_path)


def test_a_checkpoint_of_version_1_needs_no_commit_marker(tmp_path):
    no_marker = shutil.ignore_patterns("commit_success.txt")
    shutil.copytree(DATA / "checkpoint-v1", tmp_path, ignore=no_marker, dirs_exist_ok=True)
    resume(120, tmp_path, validation=VALIDATION)
    assert names(tmp_path) == ["step-000000110", "step-000000120"]


def test_of_two_runs_in_one_folder_the_earlier_stops_and_overwrites_nothing(tmp_path):
    other = {"key": jax.random.key(1)}
    with pytest.raises(ValueError, match=r"Another run has started .* at step 100"):
        fit(100, tmp_path, callback=lambda _: fit(100, tmp_path, **other))
    assert_trees_equal(resume(100, tmp_path, **other), fit(100, **other))


def test_a_run_yields_to_one_that_has_not_saved_yet(tmp_path):
    with pytest.raises(ValueError, match="Another run has started"):
        fit(100, tmp_path, callback=lambda _: checkpoint_files.Folder(tmp_path).claim(0))
    assert names(tmp_path) == ["owner.txt"]
    fit(10, tmp_path)
    assert names(tmp_path) == ["step-000000010"]


@pytest.fixture
def bucket(tmp_path, monkeypatch):
    """A local folder in which nothing can be renamed, and a folder exists once it holds a file."""
    kind = type(epath.backend.os_backend)

    def holds_files(path):
        return any(files for _, _, files in os.walk(path))

    def refuse(self, path, target):
        raise OSError(errno.ENOTSUP, "A bucket has no rename")

    def listdir(self, path):
        if not holds_files(path):
            raise FileNotFoundError(path)
        return [name for name in os.listdir(path) if self.exists(os.path.join(path, name))]

    monkeypatch.setattr(kind, "exists", lambda _, path: os.path.isfile(path) or holds_files(path))
    monkeypatch.setattr(kind, "listdir", listdir)
    monkeypatch.setattr(kind, "rename", refuse)
    monkeypatch.setattr(kind, "replace", refuse)
    return tmp_path / "bucket" / "run"


@pytest.mark.filterwarnings("error::pacjax.CheckpointWarning")
def test_in_a_bucket_only_committed_steps_count(bucket):
    for num_steps in (10, 20, 30, 40):
        fit(num_steps, bucket)
    (bucket / "step-000000040" / "commit_success.txt").unlink()
    (bucket / "plots").mkdir()
    (bucket / "plots" / "loss.txt").write_text("mine")
    assert_trees_equal(resume(35, bucket), fit(35))
    assert names(bucket) == ["plots", *(f"step-0000000{n}" for n in (20, 30, 35))]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_in_a_bucket_a_damaged_step_is_written_again(bucket):
    for num_steps in (10, 20):
        fit(num_steps, bucket)
    for path in (bucket / "step-000000020").glob("**/d/*"):
        flip(path)
    with pytest.warns(pacjax.CheckpointWarning, match="from step 10 instead"):
        resume(20, bucket)
    assert_trees_equal(resume(30, bucket), fit(30))
    assert names(bucket) == [f"step-0000000{n}" for n in (10, 20, 30)]


class HttpError(Exception):
    """Like that of gcsfs, it is no `OSError`."""


def fail(patch, methods, error, where=""):
    """Make these operations on files fail, on the paths that have `where` in them."""
    for name in methods.split():
        working = getattr(kind := type(epath.backend.os_backend), name)

        def failing(self, path, *more, working=working, **named):
            if where in os.fspath(path):
                raise error
            return working(self, path, *more, **named)

        patch.setattr(kind, name, failing)


@pytest.mark.parametrize("methods", ["exists listdir open mkdir makedirs", "open"])
def test_training_outlasts_a_buckets_outage(bucket, methods):
    with pytest.MonkeyPatch.context() as patch:

        def weather(progress):
            if progress.step == 200:
                fail(patch, methods, HttpError(503))
            else:
                patch.undo()

        with pytest.warns(pacjax.CheckpointWarning, match="could not be written.*503"):
            fit(400, bucket, checkpoint_seconds=0, callback=weather)
    assert_trees_equal(resume(400, bucket), fit(400))


def test_a_claim_that_failed_is_not_taken_for_another_runs(saved, monkeypatch):
    (saved / "owner.txt").write_text("of a run that was killed")
    with monkeypatch.context() as patch:
        fail(patch, "open", HttpError(503), "owner.txt")
        resume(30, saved, callback=lambda _: patch.undo())
    assert "step-000000030" in names(saved)


@pytest.mark.filterwarnings("error::pacjax.CheckpointWarning")
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_read_that_times_out_costs_no_checkpoint(saved, monkeypatch):
    with monkeypatch.context() as patch:
        fail(patch, "open", TimeoutError(), "step-000000020")
        with pytest.raises(OSError, match=r"20 could not be read .*nothing was changed"):
            fit(30, saved)
    # TensorStore reads the arrays by itself, so here only Orbax fails, and not the copy.
    restore = (handler := ocp.PyTreeCheckpointHandler).restore
    timeouts = [ValueError("DEADLINE_EXCEEDED")]

    def flaky(*arguments):
        if timeouts:
            raise timeouts.pop()
        return restore(*arguments)

    monkeypatch.setattr(handler, "restore", flaky)
    assert_trees_equal(resume(20, saved), fit(20))
    assert names(saved) == ["step-000000010", "step-000000020"]


def test_a_folder_that_seems_to_be_none_after_a_timeout_is_not_removed(saved, monkeypatch):
    isdir = (kind := type(epath.backend.os_backend)).isdir
    monkeypatch.setattr(kind, "isdir", lambda s, p: isdir(s, p) and not p.endswith("000010"))
    resume(30, saved)
    assert names(saved) == [f"step-0000000{n}" for n in (10, 20, 30)]


def test_a_handler_of_sigterm_that_was_set_in_c_is_put_back(tmp_path):
    # It stands in for that of `jax.distributed`, and Python's own keeps the tests alive.
    earlier = signal.signal(signal.SIGTERM, lambda *_: None)
    with (tmp_path / "heard").open("w") as heard:
        # Walking the stacks of other threads as they run can crash.
        faulthandler.register(signal.SIGTERM, heard, all_threads=False)
        try:
            fit(10, tmp_path / "run")
            signal.raise_signal(signal.SIGTERM)
        finally:
            faulthandler.unregister(signal.SIGTERM)
            signal.signal(signal.SIGTERM, earlier)
    assert "most recent call first" in (tmp_path / "heard").read_text()
