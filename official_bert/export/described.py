"""Adds what a command says about a model's task to what its checkpoint records."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError
from official_bert.tasks.classification import glue_tasks
from official_bert.tasks.classification.labels import head_labels


def with_task(
    model: ModelSource, task_name: str | None, labels: str | None, text_pair: bool | None
) -> ModelSource:
    """`labels` are parted by commas. They and `text_pair` win over those of the named task."""
    if not task_name and labels is None and text_pair is None:
        return model
    if model.weights is None or not model.classifier_outputs:
        raise BertError(
            "--task_name, --labels and --text_pair describe a classifier or regressor, but the "
            "model has no such head. Drop them, or fine-tune it first."
        )
    known, outputs = model.metadata, model.classifier_outputs
    head = f"{model.weights.path} has " + (f"{outputs} classes" if outputs > 1 else "one score")
    if task_name:
        task = glue_tasks.find_task(task_name)
        if outputs != len(task.labels or ["score"]):
            raise BertError(f"{head}, which does not fit {task.name}. Check --task_name.")
        names = head_labels(known, task.name, task.labels, False) if task.labels else None
        known = dataclasses.replace(
            known, task_name=task.name, labels=names, text_pair=task.text_pair
        )
    if labels is not None:
        names = [label.strip() for label in labels.split(",")]
        if outputs == 1 or not all(names) or not len(set(names)) == len(names) == outputs:
            raise BertError(f"{head}. --labels must give each class one name of its own.")
        known = dataclasses.replace(known, labels=names)
    if text_pair is not None:
        known = dataclasses.replace(known, text_pair=text_pair)
    return dataclasses.replace(model, metadata=known)


def with_answering(model: ModelSource, settings: Mapping[str, Any]) -> ModelSource:
    """A setting of None leaves the model's own."""
    given = {name: value for name, value in settings.items() if value is not None}
    specific = sorted(given.keys() - {"max_seq_length"})
    if specific and not model.has_span_head:
        raise BertError(
            f"Flags such as --{specific[0]} describe a question answerer, but the model has no "
            "such head. Drop them."
        )
    return dataclasses.replace(model, metadata=dataclasses.replace(model.metadata, **given))
