import pytest

from tests.envs.kit import quietly
from tests.reader_algorithm import hill_climb


@pytest.fixture(scope="package")
def policy():
    return quietly(hill_climb, "CartPole-v1", steps=100).policy
