"""Install pacjax as a user would, and run the demo and the README: `make check-install`.

It installs a wheel built from the source distribution, or else the requirement that it is given,
such as a git URL. The environment is new, lies outside the checkout, and has no extras.
"""

import os
import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
UV = sys.executable, "-m", "uv", "--quiet"
SDIST_ONLY = {".gitignore", "LICENSE", "PKG-INFO", "README.md", "pyproject.toml"}


def run(*command: str | Path) -> None:
    """Run a command that cannot import from the checkout."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    subprocess.run(command, env=environment, check=True)


def build() -> Path:
    """The wheel, after checking that it and the source distribution hold the package alone."""
    run(*UV, "build", "--python", sys.executable, "--out-dir", "dist", ROOT)
    (wheel,), (sdist,) = Path("dist").glob("*.whl"), Path("dist").glob("*.tar.gz")
    sources = [*ROOT.glob("pacjax/**/*.py"), *ROOT.glob("pacjax/**/*.pyi")]
    package = {path.relative_to(ROOT).as_posix() for path in sources} | {"pacjax/py.typed"}
    with zipfile.ZipFile(wheel) as zipped, tarfile.open(sdist) as tarred:
        in_wheel = {name for name in zipped.namelist() if ".dist-info/" not in name}
        in_sdist = {name.partition("/")[2] for name in tarred.getnames()}
    if wrong := (in_wheel ^ package) | (in_sdist ^ (package | SDIST_ONLY)):
        sys.exit(f"The distributions lack these files, or should not have them: {sorted(wrong)}")
    return wheel


def check(requirement: str | Path) -> None:
    """Install into a new environment in the present folder, and use it."""
    run(*UV, "venv", "--python", sys.executable, "env")
    run(*UV, "pip", "install", "--python", "env", requirement)
    run("env/bin/pacjax", "--version")
    run("env/bin/pacjax", "demo", "--plot", "demo.png")
    readme = (ROOT / "README.md").read_text()
    examples = re.findall(r"^```python\n(.*?)^```", readme, re.DOTALL | re.MULTILINE)
    run("env/bin/python", "-c", "\n".join(examples))
    for command in re.findall(r"^pacjax (?:fit|predict) .*", readme, re.MULTILINE):
        run(*f"env/bin/{command}".split())


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        check(sys.argv[1] if sys.argv[1:] else build())
