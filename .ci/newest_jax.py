"""Make an environment with the newest JAX that installs here: `python .ci/newest_jax.py FOLDER`.

New releases of JAX drop old Pythons, so this tries the machine's Pythons from the newest down.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = sys.executable, "-m", "uv", "--quiet", "--no-python-downloads"


def pythons() -> list[str]:
    """Those on the path and those of pyenv, newest first and none older than this one."""
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    folders = [*map(Path, os.get_exec_path()), *pyenv.glob("versions/*/bin")]
    found = {sys.version_info.minor: sys.executable}
    for path in (path for folder in folders for path in folder.glob("python3.*")):
        name = re.fullmatch(r"python3\.(\d+)", path.name)
        if not name or int(name[1]) <= sys.version_info.minor or not shutil.which(path):
            continue
        # pyenv also puts versions on the path that refuse to run.
        if subprocess.run([path, "--version"], capture_output=True).returncode == 0:
            found[int(name[1])] = str(path)
    return [found[minor] for minor in sorted(found, reverse=True)]


def installs(python: str, folder: str) -> bool:
    """Whether pacjax and pytest install for this Python, and JAX then imports."""
    version = "import jax, sys; print('JAX', jax.__version__, 'on Python', sys.version.split()[0])"
    commands = (
        [*UV, "venv", "--clear", "--python", python, folder],
        [*UV, "pip", "install", "--python", folder, "--upgrade", "--editable", str(ROOT), "pytest"],
        [f"{folder}/bin/python", "-c", version],
    )
    return all(subprocess.run(command).returncode == 0 for command in commands)


if __name__ == "__main__":
    if not any(installs(python, sys.argv[1]) for python in pythons()):
        sys.exit("pacjax installs on none of this machine's Pythons.")
