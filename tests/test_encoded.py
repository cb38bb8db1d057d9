"""An encoder's rows keep their own inputs through what is done before they become a pool."""

import pickle

import numpy as np
import pytest

from pacjax.data.encoded import tagged


@pytest.mark.parametrize(
    "change",
    [
        lambda x: np.concatenate([x[2:], x[:1]]),
        lambda x: np.vstack((x[::-1], x)),
        lambda x: np.hstack([x, np.ones((4, 2))]),
        lambda x: np.take(x, [3, 2, 0, 1], axis=0),
        lambda x: x[::-1, :2],
        lambda x: x @ np.eye(3, 2),
        # As a worker process returns them.
        lambda x: pickle.loads(pickle.dumps(x, 5)),
    ],
)
def test_each_row_keeps_its_input(change):
    plain = np.arange(12.0).reshape(4, 3)
    found = change(tagged(plain, plain[:, 0].astype(np.uint64)))
    np.testing.assert_array_equal(found, change(plain))
    np.testing.assert_array_equal(found.inputs, change(plain)[:, 0])


def test_rows_joined_with_others_claim_no_inputs():
    rows = tagged(np.ones((2, 3)), np.arange(2, dtype=np.uint64))
    assert getattr(np.concatenate([rows, np.zeros((1, 3))]), "inputs", None) is None
