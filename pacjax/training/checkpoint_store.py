"""Orbax's `CheckpointManager`, set up alike for disks and for buckets.

A bucket has no atomic rename and no empty folders. So everywhere a checkpoint is written in place,
and counts once Orbax has added its commit marker.
"""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any

import jax
import orbax.checkpoint as ocp
from etils import epath

from pacjax.training.record import Arrays

KEEP = 3
_ITEM = "run"
_IN_PLACE = ocp.path.atomicity.CommitFileTemporaryPath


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
            temporary_path_class=_IN_PLACE,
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

    def read(self, step: int) -> dict[str, Any]:
        """A step's arrays. Version 1 keeps them in the step's folder itself."""
        item = self.at(step) / _ITEM
        return self._handler.restore(item if item.exists() else item.parent)

    def write(self, step: int, tree: Arrays) -> None:
        """Commit a step, and then let Orbax drop the oldest. Nothing unfinished is left."""
        self._drop_unfinished()
        try:
            item = ocp.args.PyTreeSave(tree)
            self._manager.save(step, args=ocp.args.Composite(**{_ITEM: item}), force=True)
        except (OSError, ValueError):
            with contextlib.suppress(OSError):
                self._drop_unfinished()
            raise

    def set_aside(self, step: int, name: str) -> None:
        """Rename a step, or else delete it."""
        with contextlib.suppress(OSError):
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


def _step_folders(base: epath.Path) -> list[epath.Path]:
    """Finished or not. Version 1 wrote under a longer name, and then renamed."""
    paths = base.iterdir() if base.exists() else ()
    return [p for p in paths if re.fullmatch(r"step-\d{9,}(\.orbax-checkpoint-tmp.*)?", p.name)]


def _is_committed(path: epath.Path) -> bool:
    """Version 1 was committed by its rename, to which early releases of Orbax added no marker."""
    is_version_1 = (path / "_METADATA").exists()
    return is_version_1 or ocp.step.is_path_finalized(path, temporary_path_cls=_IN_PLACE)
