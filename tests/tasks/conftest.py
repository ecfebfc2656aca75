import pytest


@pytest.fixture(autouse=True)
def untimed(monkeypatch, request):
    """Timing a student and its teacher costs each run two more traces."""
    if "timed" not in request.fixturenames:
        monkeypatch.setattr("official_bert.tasks.distillation.student._speed", lambda *_: 1.0)


@pytest.fixture
def timed():
    """Turns `untimed` off."""
