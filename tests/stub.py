"""Writes `official_bert/__init__.pyi`, which shows each task's keywords to type checkers.

Run `make generated` after changing a setting. `test_api.py` fails until you do.
"""

import subprocess
import sys

from official_bert import api, tasks
from official_bert.settings import FineTuningSettings, Source, TrainingSettings, kind_of
from tests.support import ROOT

STUB = ROOT / "official_bert" / "__init__.pyi"
SHARED = (FineTuningSettings, TrainingSettings)

HEAD = """# Written by `make generated`, from the settings classes.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict, Unpack, overload

from official_bert.api import audit, evaluate, load, predict, select_to_label
from official_bert.errors import BertError
from official_bert.search import build_index, open_index
from official_bert.tasks.model import Model

__version__: str
__all__ = ["BertError", "audit", "build_index", "evaluate", "load", "open_index", "predict",
    "select_to_label", "train"]

_Path = str | PathLike[str]
_Text = str | int | Sequence[str] | Mapping[str, float]
"""


def annotation(name, field):
    if field.type == Source:
        return "Any"
    if choices := field.metadata.get("choices"):
        return f"Literal{list(choices)}"
    if kind_of(field) is str and name.endswith(("_file", "_dir", "_checkpoint")):
        return "_Path"
    is_list = name.endswith(("_column", "_columns", "_weights", "_labels", "_checkpoints"))
    return "_Text" if is_list else kind_of(field).__name__


def short(group):
    return "_" + group.__name__.removesuffix("Settings")


def typed_dicts(group, written):
    """A TypedDict for a task's settings, after those that it shares with other tasks."""
    bases = [base for base in group.__mro__[1:] if base in written or base in SHARED][:1]
    for base in bases:
        yield from typed_dicts(base, written)
    if group not in written:
        written.add(group)
        yield f"class {short(group)}({short(bases[0]) if bases else 'TypedDict'}, total=False):"
        yield from [] if bases else ["    eval_data: Any"]
        inherited = bases[0].fields() if bases else {}
        own = {name: field for name, field in group.fields().items() if name not in inherited}
        yield from (f"    {name}: {annotation(name, field)}" for name, field in own.items())


def stub():
    by_settings, written = {}, set()
    for name in api.TRAINED_TASKS:
        by_settings.setdefault(tasks.settings_type(name), []).append(name)
    lines = [HEAD, *(line for group in by_settings for line in typed_dicts(group, written))]
    for group, names in by_settings.items():
        arguments = f"task: Literal{names}, data: Any = ..., **kw: Unpack[{short(group)}]"
        lines += ["@overload", f"def train({arguments}) -> Model: ..."]
    command = [sys.executable, "-m", "ruff", "format", "--stdin-filename", STUB]
    return subprocess.check_output(command, input="\n".join(lines), text=True, cwd=ROOT)


if __name__ == "__main__":
    STUB.write_text(stub())
