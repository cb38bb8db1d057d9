"""The command as a process of its own: Ctrl-C, the cache of programs, and what it imports."""

import json
import os
import signal
import subprocess
import sys

import pytest

from benchmarks.docs_tables import ROOT
from tests.support import DATA

TABLE = DATA / "table.csv"
STARTED = """
from pacjax.cli import cache, interrupts
interrupts.exit_on_interrupt()
cache.keep_compiled_programs()
"""
COMPILING = f"""{STARTED}
import jax
jax.config.update("jax_log_compiles", True)
print(jax.jit(lambda x: 3 * x + 1)(2))
"""


def python(*arguments, **variables):
    kept = {name: value for name, value in os.environ.items() if "CACHE" not in name}
    # A test run in the background would hand down that SIGINT is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        cwd=ROOT,
        env=kept | {"PACJAX_CACHE": "off"} | {name: str(v) for name, v in variables.items()},
    )


@pytest.mark.parametrize("moment", ["numpy", "pandas", "rows in"])
def test_ctrl_c_while_importing_or_fitting_keeps_the_earlier_model(moment, tmp_path):
    earlier = (DATA / "table-regressor-v2.safetensors").read_bytes()
    (model := tmp_path / "model").write_bytes(earlier)
    flags = "--task", "clinic", "--target", "level", "--method", "maml", "--out", model
    with python("-X", "importtime", "-m", "pacjax", "fit", TABLE, *flags) as process:
        assert any(moment in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
        assert "Traceback" not in process.communicate()[1]
    assert (process.returncode, model.read_bytes()) == (130, earlier)


def test_ctrl_c_is_heard_outside_python_and_removes_a_half_written_file(tmp_path):
    (out := tmp_path / "out").write_text("earlier")
    # Hashing stands in for a compilation: it takes hours, in C, and does not look for signals.
    script = f"""{STARTED}
import hashlib, os
from pacjax.storage.atomic import write_atomically
os.fsync = lambda _: (print(flush=True), hashlib.pbkdf2_hmac("sha512", b"", b"", 2**31 - 1, 999))
write_atomically({str(out)!r}, b"later")
"""
    process = python("-c", script)
    try:
        process.stdout.readline()
        assert len(list(tmp_path.iterdir())) == 2
        process.send_signal(signal.SIGINT)
        assert process.wait(60) == 130
    finally:
        process.kill()
        process.communicate()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_a_name_that_the_outputs_encoding_lacks_is_spelt_out():
    script = r"from pacjax import cli; cli.main = lambda: print('\u0394x'); cli.run()"
    with python("-c", script, PYTHONIOENCODING="cp1252") as process:
        assert process.communicate()[0] == "\\u0394x\n"
    assert process.returncode == 0


def test_programs_are_kept_between_runs_and_damage_is_harmless(tmp_path):
    def hits(count):
        processes = [python("-c", COMPILING, PACJAX_CACHE=tmp_path) for _ in range(count)]
        outputs = [process.communicate() for process in processes]
        assert all(out == "7\n" and "Warning:" not in err for out, err in outputs)
        return ["cache hit" in err for _, err in outputs]

    hits(2)
    assert hits(1) == [True]
    for entry in tmp_path.glob("compiled/*-cache"):
        entry.write_bytes(entry.read_bytes()[:50])
    assert hits(1) == [False]
    assert all(entry.stat().st_size > 50 for entry in tmp_path.glob("compiled/*-cache"))


@pytest.mark.parametrize("folder", ["off", TABLE])
def test_a_cache_that_is_off_or_cannot_be_made_is_not_used(folder):
    script = f"{STARTED}\nimport os; print('JAX_COMPILATION_CACHE_DIR' in os.environ)"
    assert python("-c", script, PACJAX_CACHE=folder).communicate() == ("False\n", "")


def test_predict_imports_only_what_the_default_needs(tmp_path):
    files = "--context", TABLE, "--query", TABLE, "--out", tmp_path / "out.csv"
    model = DATA / "table-regressor-v2.safetensors"
    out, err = python("-X", "importtime", "-m", "pacjax", "predict", model, *files).communicate()
    assert out.startswith("Wrote 36")
    imported = {line.split()[-1] for line in err.splitlines()}
    assert "pandas" in imported
    assert not imported & {
        "jax._src",
        "flax.linen",
        "matplotlib",
        "networkx.algorithms",
        "scipy.optimize._shgo",
    }


def test_the_accelerator_run_needs_few_packages_and_names_its_device(tmp_path):
    absent = "distrax matplotlib networkx orbax pandas PIL pyarrow pytest tensorflow_datasets torch"
    script = f"""
import runpy, sys
sys.modules |= dict.fromkeys({absent.split()})
runpy.run_module("benchmarks.accelerator", run_name="__main__")
"""
    flags = "--allow-cpu", "--workloads", "gp_map", "--learners", "pacoh-gp-map"
    # With the compiler's options as users have them.
    usual = {"JAX_DISABLE_MOST_OPTIMIZATIONS": 0, "XLA_FLAGS": "", "JAX_NUM_CPU_DEVICES": 1}
    process = python("-c", script, *flags, "--out", tmp_path / "report", **usual)
    out, err = process.communicate()
    assert process.returncode == 0, out + err
    report = json.loads((tmp_path / "report").read_text())
    assert "CPU cores" in report["hardware"]
    assert [row["value"] for row in report["rows"] if row["metric"] == "passed"] == [1] * 5
    assert any(row["metric"] == "step_ms" for row in report["rows"])
