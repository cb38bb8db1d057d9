"""Pixels on another scale than in training are refused, wherever they enter."""

import jax
import numpy as np
import pytest

import pacjax
from pacjax import Data, base
from pacjax.data import summarize
from pacjax.networks import MLP
from tests.support import KEY

BYTES = np.random.default_rng(0).integers(0, 256, (4, 8, 8, 3), np.uint8)
Y = np.array([0, 1, 0, 1])
LEARNER = pacjax.maml(base.point(MLP(()), base.class_means(2)), inner_steps=0)


@pytest.mark.parametrize(
    ("trained", "given", "message"),
    [
        (BYTES, BYTES / 255, "from 0 to 1, but .* Pass them as bytes"),
        (BYTES, (BYTES > 127) * 1.0, "Pass them as bytes"),
        (BYTES * 1.0, (BYTES - 120.0) / 60, "Pass them as bytes"),
        (BYTES / 255, BYTES, "holds bytes up to 255.* Scale them"),
    ],
)
def test_another_scale_is_refused(trained, given, message):
    shared = jax.jit(LEARNER.init)(KEY, summarize(pacjax.stack_tasks([(trained, Y)])))[0]
    posterior = LEARNER.adapt(KEY, shared, Data(trained, Y))
    for call in (
        lambda: LEARNER.adapt(KEY, shared, Data(given, Y)),
        lambda: LEARNER.predict(posterior, given),
        lambda: pacjax.evaluate(KEY, LEARNER, shared, pacjax.stack_tasks([(given, Y)]), 2),
    ):
        with pytest.raises(ValueError, match=message):
            call()
    np.testing.assert_array_equal(LEARNER.predict(posterior, trained * 1.0).label, Y)
    for dark in (trained * 0.0, BYTES // 128, BYTES // 64 * 1.0):
        assert LEARNER.predict(posterior, dark).label.shape == (4,)
