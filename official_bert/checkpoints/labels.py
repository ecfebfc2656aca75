"""Matches the labels that a stored classifier knows to those of a task."""

import logging
from collections.abc import Sequence

from official_bert.checkpoints.metadata import Metadata
from official_bert.errors import BertError

log = logging.getLogger(__name__)


def head_labels(
    known: Metadata, task_name: str, labels: Sequence[str], training: bool
) -> list[str]:
    """The task's labels, in the order of the head's outputs.

    Labels match by name where they can. Otherwise they go by position, as in the 2018 release.
    """
    stored = [label.lower() for label in known.labels or []]
    if sorted(stored) == sorted(labels):
        labels = stored
    elif stored and known.task_name and not training:
        raise BertError(
            f"The model has the labels {', '.join(stored)}, but {task_name} has "
            f"{', '.join(labels)}. Use --task_name={known.task_name}, or add --do_train."
        )
    elif len(stored) == len(labels) and not training:
        pairs = (f"{old} as {new}" for old, new in zip(known.labels or [], labels, strict=True))
        log.info(f"Reading the model's labels by position: {', '.join(pairs)}.")
    if known.task_name not in (None, task_name) and not training:
        log.warning(f"The model was trained on {known.task_name}, not on {task_name}.")
    return list(labels)
