"""Which tests are slow, and how `make test`'s two workers share them. Order decides no result."""

from pathlib import Path

import pytest

from official_bert.tasks import FOLDERS

TESTS = Path(__file__).parent

# Files and fixtures whose tests train, export or start a process. Other tests carry the mark.
_SLOW_FILES = (
    *("export/test_formats", "export/test_hub", "export/test_serving", "test_keras_layers"),
    *("test_examples", "training/test_processes", "training/test_resume"),
    *("corpus/test_beam", "tokenization/test_in_graph_library"),
)
_SLOW_FIXTURES = {"trained", "plain", "runs", "in_a_copy"}
# They share exports, which each process makes once.
_SHARING_EXPORTS = ("export/", "test_keras_layers", "test_examples")
# Beginnings of the names of long groups, longest first. The others fill the gap at the end.
_LONG = (
    "exports",
    "training/test_processes",
    "modeling/test_families",
    "test_stored_formats",
    "training/",
    "tasks/",
    "test_",
)


def _file(item):
    return item.path.relative_to(TESTS).with_suffix("").as_posix()


def _group(item):
    """The tests of a task's sample are one group, wherever they are, so it is trained once."""
    name = _file(item)
    if kind := getattr(item, "callspec", None) and item.callspec.params.get("sample"):
        return f"tasks/{FOLDERS[kind.task]}"
    if "trained" in item.fixturenames:
        return name.rpartition("/")[0]
    return "exports" if name.startswith(_SHARING_EXPORTS) else name


def _rank(group):
    return next((rank for rank, start in enumerate(_LONG) if group.startswith(start)), len(_LONG))


def schedule(items):
    """A group's tests stay together and in order, for its fixtures' sake."""
    items.sort(key=lambda item: (_rank(group := _group(item)), group))
    for item in items:
        item.add_marker(pytest.mark.xdist_group(_group(item)))
        if _file(item) in _SLOW_FILES or _SLOW_FIXTURES.intersection(item.fixturenames):
            item.add_marker(pytest.mark.slow)
