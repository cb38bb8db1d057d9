"""Orbax's `CheckpointManager`, set up alike for disks and for buckets.

A bucket has no atomic rename and no empty folders. So everywhere a checkpoint is written in place,
and counts once Orbax has added its commit marker. A bucket's errors, such as gcsfs's `HttpError`,
share no base class but `Exception`.
"""

import contextlib
import os
import re
import tempfile
from collections.abc import Iterator
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath

from pacjax.training.record import Arrays

KEEP = 3
_ITEM = "run"


class _StepNames(ocp.step.NameFormat[ocp.step.Metadata]):
    """`step-000000100`, as every version has it. Orbax's own formats all use an underscore."""

    def build_name(self, step: int) -> str:
        return f"step-{step:09d}"

    def find_all(self, base_path: epath.PathLike) -> Iterator[ocp.step.Metadata]:
        for path in _step_folders(epath.Path(base_path)):
            if path.name[5:].isdecimal() and _is_committed(path):
                yield ocp.step.Metadata(int(path.name[5:]), path)

    def find_step(self, base_path: epath.PathLike, step: int) -> ocp.step.Metadata:
        path = epath.Path(base_path) / self.build_name(step)
        if not _is_committed(path):
            raise ValueError(f"{path} is not a finished checkpoint.")
        return ocp.step.Metadata(step, path)


class Store:
    """Flat dictionaries of arrays by step, of which the newest `KEEP` stay."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        path = str(path) if isinstance(path, epath.Path) else os.fspath(path)
        self.path = epath.Path(path if "://" in path else os.path.abspath(path))
        # Each process acts alone, so that one that fails leaves no other waiting at a barrier.
        me = jax.process_index()
        alone = ocp.options.MultiprocessingOptions(me, {me}, f"pacjax{me}")
        self._handler = ocp.PyTreeCheckpointHandler(multiprocessing_options=alone)
        # Not `cleanup_tmp_directories`, which would take any folder without a marker for its own.
        options = ocp.CheckpointManagerOptions(
            max_to_keep=KEEP,
            step_name_format=_StepNames(),
            temporary_path_class=ocp.path.atomicity.CommitFileTemporaryPath,
            multiprocessing_options=alone,
            enable_async_checkpointing=False,
            lightweight_initialize=True,
            save_root_metadata=False,
            create=False,
        )
        self._manager = ocp.CheckpointManager(
            self.path, options=options, item_handlers={_ITEM: self._handler}
        )

    @property
    def newest(self) -> int | None:
        """The last step that is known to be committed."""
        return self._manager.latest_step()

    def steps(self) -> list[int]:
        """The steps that are committed now, whoever wrote them."""
        return sorted(found.step for found in _StepNames().find_all(self.path))

    def at(self, step: int) -> epath.Path:
        """The folder of a step."""
        return self.path / _StepNames().build_name(step)

    def read(self, folder: epath.Path) -> dict[str, Any]:
        """The arrays in a step's folder. Version 1 has no subfolder for them."""
        item = folder / _ITEM
        return self._handler.restore(item if item.exists() else item.parent)

    @contextlib.contextmanager
    def fetched(self, step: int) -> Iterator[epath.Path]:
        """A local copy of a step's folder."""
        with tempfile.TemporaryDirectory() as folder:
            try:
                _copy(self.at(step), epath.Path(folder))
            except Exception as error:
                raise OSError(
                    f"{self.at(step)} could not be read ({error!r}), and nothing was changed. Run "
                    "again. If that persists, move it away to resume from the step before."
                ) from error
            yield epath.Path(folder)

    def write(self, step: int, tree: Arrays) -> None:
        """Commit a step, and then let Orbax drop the oldest. Nothing unfinished is left."""
        self._drop_unfinished()
        try:
            item = ocp.args.PyTreeSave(tree)
            self._manager.save(step, args=ocp.args.Composite(**{_ITEM: item}), force=True)
        except Exception:
            with contextlib.suppress(Exception):
                self._drop_unfinished()
            raise

    def set_aside(self, step: int, name: str) -> None:
        """Rename a step, or else delete it."""
        with contextlib.suppress(Exception):
            self.at(step).rename(self.path / name)
        if step in self._manager.all_steps():
            self._manager.delete(step)

    def close(self) -> None:
        """Stop Orbax's threads."""
        self._manager.close()

    def _drop_unfinished(self) -> None:
        for path in _step_folders(self.path):
            if not (path.name[5:].isdecimal() and _is_committed(path)):
                path.rmtree()


def _copy(source: epath.Path, target: epath.Path) -> None:
    if not source.is_dir():
        target.write_bytes(source.read_bytes())
        return
    target.mkdir(exist_ok=True)
    # A bucket can list a folder's own placeholder among its files.
    for path in set(source.iterdir()) - {source}:
        _copy(path, target / path.name)


def _step_folders(base: epath.Path) -> list[epath.Path]:
    """Finished or not. Version 1 wrote under a longer name, and then renamed."""
    paths = base.iterdir() if base.exists() else ()
    return [p for p in paths if re.fullmatch(r"step-\d{9,}(\.orbax-checkpoint-tmp.*)?", p.name)]


def _is_committed(path: epath.Path) -> bool:
    """Version 1 was committed by its rename, to which early releases of Orbax added no marker."""
    # Not Orbax's own test, which asks `is_dir`. To that, gcsfs answers a timeout with False.
    return (path / "commit_success.txt").exists() or (path / "_METADATA").exists()
