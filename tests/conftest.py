import gc
import logging
import os
from importlib.metadata import version
from pathlib import Path

import pytest

# Set through the environment, so that processes which tests start get them too.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(Path(__file__).parents[1] / ".jax_cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.2")
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")
# The tests' problems are tiny, so compiling takes far longer than running.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# This halves it again. XLA aborts on a flag that it does not know, so only where that was checked.
if version("jaxlib").startswith("0.10."):
    os.environ.setdefault(
        "XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1"
    )
# JAX's caches grow to millions of objects, which every full collection walks.
gc.set_threshold(50_000, 20, 100)


@pytest.fixture(autouse=True)
def _usual_log_level():
    """Experiments silence the logger, which would hide warnings from whichever test runs next."""
    logging.getLogger("pacjax").setLevel(logging.NOTSET)


@pytest.fixture
def float64():
    import jax

    with jax.enable_x64(True):
        yield


@pytest.fixture(scope="session")
def real_data():
    if "PACJAX_DATA" not in os.environ:
        pytest.skip("PACJAX_DATA does not name the folder of real data")
    return Path(os.environ["PACJAX_DATA"])
