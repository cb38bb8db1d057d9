"""What a user is told when the machine, the process or the call is at fault."""

import os
import subprocess
import sys

import jax
import pytest

import pacjax
from tests.support import DATA
from tests.tables import clinics, run

MODEL, TABLE = DATA / "search-v2.safetensors", DATA / "search-v2.csv"
FORKING = """
import multiprocessing, sys, pacjax
model = pacjax.tables.load(sys.argv[1])

def work():
    try:
        print(len(model.predict(sys.argv[2])), flush=True)
    except RuntimeError as error:
        print(error, flush=True)

def in_worker():
    worker = multiprocessing.get_context("fork").Process(target=work, daemon=True)
    worker.start()
    worker.join(60)

in_worker(), work(), in_worker()
"""


@pytest.mark.skipif(not hasattr(os, "fork"), reason="Only Unix forks.")
def test_a_named_method_predicts_in_a_forked_worker_or_says_why_it_cannot():
    command = [sys.executable, "-c", FORKING, MODEL, TABLE]
    first, own, late = subprocess.run(command, capture_output=True, text=True).stdout.splitlines()
    assert int(first) == int(own) > 0
    assert "forked from one that had already used JAX" in late


@pytest.mark.parametrize(
    "error", [MemoryError(), jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED: Out of memory")]
)
def test_running_out_of_memory_gets_a_message(error, monkeypatch):
    def exhausted(*arguments, **keywords):
        raise error

    monkeypatch.setattr(pacjax.tables.TableModel, "predict", exhausted)
    status, _, err = run(f"predict {MODEL} --query {TABLE} --out -")
    assert (status, err.count("\n"), "not enough memory" in err) == (2, 1, True)


def test_a_misspelt_keyword_is_blamed_on_the_call_that_has_it():
    with pytest.raises(TypeError, match=r"fit\(\) has no keyword 'exlude'. Did you mean 'exclude'"):
        pacjax.tables.fit(clinics(), task="clinic", target="level", exlude=["ward"])
    with pytest.raises(TypeError, match=r"predict\(\) has no keyword 'levl'. Did you mean 'level'"):
        pacjax.tables.load(MODEL).predict(TABLE, levl=0.9)
