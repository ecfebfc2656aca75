"""Writes the two pages of the reference that come from the code. `make generated` runs it."""

import collections
import importlib
import inspect
import pkgutil
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import official_bert
from official_bert.settings import Field, Settings
from official_bert.tasks import FOLDERS
from official_bert.tasks.model import Model

DOCS = Path(__file__).parent
_NOTE = "<!-- Written by `make generated`, from the code. -->"
_SHARED_BY = 6  # scripts, from which a flag is listed only once
_CLASSES = (
    *("search.index.Index", "tokenization.FullTokenizer", "modeling.BertConfig"),
    *("modeling.BertModel", "keras_layers.HubEncoder", "keras_layers.HubPreprocessor"),
)


def scripts() -> Iterator[tuple[str, str, type[Settings]]]:
    """Each one's name, description and settings."""
    for path in sorted(DOCS.parent.glob("*.py")):
        module = importlib.import_module(path.stem)
        settings = inspect.getclosurevars(module.main).nonlocals["settings_type"]
        yield path.name, (module.__doc__ or "").split("\n\n")[0], settings


def _as_text(text: str) -> str:
    return re.sub(r"([|*])", r"\\\1", text).replace("<", "&lt;")


def _row(name: str, field: Field) -> str:
    default = "" if field.default is None else f"`{field.default}`"
    meaning = field.metadata["help"] if name == field.name else f"The same as --{field.name}."
    if choices := field.metadata.get("choices"):
        meaning += f" One of {', '.join(choices)}."
    default = "Required" if field.metadata.get("required") else default
    return f"| `--{name}` | {default} | {_as_text(meaning)} |"


def flags_page() -> Iterator[str]:
    rows = {name: [_row(*each) for each in own.fields().items()] for name, _, own in scripts()}
    counts = collections.Counter(row for own in rows.values() for row in own)
    shared = {row: row.split("`")[1] for row, count in counts.items() if count >= _SHARED_BY}
    head = ["", "| Flag | Default | Meaning |", "|---|---|---|"]
    yield "# Flags\n\nA flag's name is also its keyword in Python. Every script has `--help` and"
    yield "`--version`, and reads more flags from `--flagfile=FILE`."
    for name, description, _ in scripts():
        yield from (f"\n## {name}\n", _as_text(description), *head)
        yield from (row for row in rows[name] if row not in shared)
        if common := [f"`{shared[row]}`" for row in rows[name] if row in shared]:
            yield f"\nIt also has these [shared flags](#shared-flags): {', '.join(common)}."
    yield from ("\n## Shared flags", *head, *shared)


def _entry(name: str, thing: Any, level: int) -> Iterator[str]:
    signature = inspect.signature(thing.__init__ if inspect.isclass(thing) else thing)
    parameters = (p.replace(annotation=p.empty) for p in signature.parameters.values())
    kept = [parameter for parameter in parameters if parameter.name != "self"]
    yield f"\n{'#' * level} {name}\n\n```python\n{name}{inspect.Signature(kept)}\n```\n"
    yield (inspect.getdoc(thing) or "").split("\n===")[0].strip()


def _methods(kind: type) -> Iterator[str]:
    for name, method in vars(kind).items():
        if inspect.isfunction(method) and name[0] != "_" and method.__doc__:
            yield from _entry(f"{kind.__name__}.{name}", method, 3)


def python_page() -> Iterator[str]:
    yield "# Python names\n\n[The guide](../guides/python.md) shows these, and says which are"
    yield "public. The keywords of `train` are the [flags](flags.md) of the task's script."
    yield "\n## Functions"
    for name in official_bert.__all__:
        if inspect.isfunction(function := getattr(official_bert, name)):
            yield from _entry(f"official_bert.{name}", function, 3)
    yield from _entry(
        "create_optimizer", pkgutil.resolve_name("official_bert.optimization:create_optimizer"), 3
    )
    yield f"\n## Models\n\n{inspect.getdoc(Model)}"
    yield from _methods(Model)
    for folder in dict.fromkeys(FOLDERS.values()):
        importlib.import_module(f"official_bert.tasks.{folder}.task")
    importlib.import_module("official_bert.tasks.summarization.abstractive")
    kinds = Model.__subclasses__()
    for kind in sorted({*kinds, *(s for k in kinds for s in k.__subclasses__())}, key=str):
        yield from _methods(kind)
    yield "\n## Classes"
    for path in _CLASSES:
        kind = pkgutil.resolve_name(f"official_bert.{path}")
        yield f"\n### {path}\n\n{inspect.getdoc(kind)}"
        yield from _methods(kind) if path.startswith("search") else ()


def pages() -> dict[Path, str]:
    written = {"flags.md": flags_page(), "python.md": python_page()}
    return {DOCS / "reference" / n: "\n".join([_NOTE, "", *own, ""]) for n, own in written.items()}


if __name__ == "__main__":
    for path, content in pages().items():
        path.write_text(content)
