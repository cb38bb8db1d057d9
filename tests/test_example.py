"""examples/own_network.py, killed and run again, and its export in a process without pacjax."""

import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

pytest.importorskip("flax.nnx", exc_type=ImportError)

ROOT = Path(__file__).parents[1]
SERVER = """
import json, sys
sys.modules.update(dict.fromkeys(["pacjax", "flax", "optax"]))  # Importing them now fails.
import jax, numpy as np

program = jax.export.deserialize(bytearray(open("predict.jaxexport", "rb").read()))
rows = np.load("rows.npz")
inputs = lambda part: {"size": rows["size"][part], "title": rows["title"][part]}
found = program.call(inputs(slice(20)), rows["y"][:20], inputs(slice(20, None)))
print(json.dumps({name: value.tolist() for name, value in found.items()}))
"""


def test_the_example_resumes_certifies_and_exports(tmp_path):
    command = [sys.executable, ROOT / "examples/own_network.py", tmp_path, "--steps", "600"]
    keywords = {
        "env": os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        "stdout": subprocess.PIPE,
    }
    with subprocess.Popen([*command, "--checkpoint-seconds", "0"], text=True, **keywords) as child:
        try:
            assert "step 300\n" in iter(child.stdout.readline, "")
        finally:
            child.kill()
    assert child.returncode == -signal.SIGKILL
    output = subprocess.run(command, check=True, text=True, **keywords).stdout
    steps = [int(step) for step in re.findall(r"^step (\d+)", output, re.M)]
    assert steps[0] >= 300
    assert steps[-1] == 600
    assert float(re.search(r"at most (0\.\d+)", " ".join(output.split()))[1]) < 0.25

    rng = np.random.default_rng(2)
    size, title = rng.normal(50, 10, (120, 2)), rng.integers(12, size=(120, 3), dtype=np.int32)
    y = np.sin(size[:, 0] / 10) + np.linspace(-2, 2, 12)[title].mean(axis=1) + 12
    np.savez(tmp_path / "rows", size=np.float32(size), title=title, y=np.float32(y))
    served = subprocess.check_output([sys.executable, "-c", SERVER], cwd=tmp_path)
    found = json.loads(served)
    assert np.std(found["mean"] - y[20:]) < 0.3 * y.std()
    assert np.mean((found["lower"] < y[20:]) & (y[20:] < found["upper"])) > 0.9
