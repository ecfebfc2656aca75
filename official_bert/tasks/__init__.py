"""The only registry of tasks. Importing it does not import TensorFlow.

A folder such as `multiple_choice` has `settings.MultipleChoiceSettings` and
`task.MultipleChoiceTask`.
"""

import pkgutil
from typing import TYPE_CHECKING

from official_bert.settings import TaskSettings

if TYPE_CHECKING:
    from official_bert.tasks.base import Task

# The name that `train` takes and a model stores, to its folder.
FOLDERS = {
    "classification": "classification",
    "multi_label": "classification",
    "regression": "classification",
    "question_answering": "question_answering",
    "tagging": "tagging",
    "multiple_choice": "multiple_choice",
    "summarization": "summarization",
    "abstractive_summarization": "summarization",
    "relations": "relations",
    "coreference": "coreference",
    "correction": "correction",
    "embedding": "embedding",
    "pretraining": "pretraining",
    "distillation": "distillation",
}


def _class_path(name: str, module: str) -> str:
    folder = FOLDERS[name]
    return f"{__name__}.{folder}.{module}:{folder.title().replace('_', '')}{module.title()}"


def settings_type(name: str) -> type[TaskSettings]:
    return pkgutil.resolve_name(_class_path(name, "settings"))


def task_type(name: str) -> "type[Task]":
    return pkgutil.resolve_name(_class_path(name, "task"))
