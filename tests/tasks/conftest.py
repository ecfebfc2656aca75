import functools

import pytest

from official_bert.tasks.distillation import student

_SPEED = student._speed


@pytest.fixture(autouse=True)
def untimed(monkeypatch):
    """Timing a student and its teacher costs each run two more traces."""
    monkeypatch.setattr(student, "_speed", lambda *_: 1.0)


@pytest.fixture
def timed(untimed, monkeypatch):
    monkeypatch.setattr(student, "_speed", _SPEED)


@pytest.fixture(scope="session")
def trained(tmp_path_factory):
    """From a subclass of `Sample` to its one instance, after its main run."""

    @functools.cache
    def train(kind):
        sample = kind(tmp_path_factory.mktemp(kind.__name__))
        assert sample.result.status == 0
        return sample

    return train
