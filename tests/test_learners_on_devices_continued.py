"""The shared suite for devices, on the other half of the learners."""

import pytest

from tests.learners import CASES
from tests.test_learners_on_devices import Suite


@pytest.mark.parametrize("name", list(CASES)[1::2], scope="class")
class TestLearners(Suite):
    pass
