"""From a stored model to the task that it was trained for, with its weights."""

import dataclasses

from official_bert.checkpoints import metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError
from official_bert.inference.answerer import Answerer
from official_bert.inference.chooser import Chooser
from official_bert.inference.classifier import Classifier, MultiLabelClassifier, Regressor
from official_bert.inference.mask_filler import MaskFiller
from official_bert.inference.model import Model
from official_bert.inference.summarizer import Summarizer
from official_bert.inference.tagger import Tagger
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network

_MODELS: dict[str, type[Model]] = {
    metadata.EMBEDDING: Model,
    metadata.PRETRAINING: MaskFiller,
    metadata.CLASSIFICATION: Classifier,
    metadata.MULTI_LABEL: MultiLabelClassifier,
    metadata.REGRESSION: Regressor,
    metadata.QUESTION_ANSWERING: Answerer,
    metadata.TAGGING: Tagger,
    metadata.MULTIPLE_CHOICE: Chooser,
    metadata.SUMMARIZATION: Summarizer,
}


@dataclasses.dataclass(frozen=True)
class StoredTask:
    """A float32 task on one device. `model.metadata` has every setting that the task needs."""

    task: Network
    model: ModelSource


def _kind(model: ModelSource) -> str:
    """What the model records. A 2018 checkpoint records nothing, so its heads decide."""
    if kind := model.metadata.task:
        if kind not in _MODELS:
            raise BertError(f"The model's task, {kind}, is not supported. Fine-tune it first.")
        return kind
    if model.has_span_head:
        return metadata.QUESTION_ANSWERING
    if outputs := model.classifier_outputs:
        return metadata.CLASSIFICATION if outputs > 1 else metadata.REGRESSION
    return metadata.PRETRAINING if model.has_masked_lm_head else metadata.EMBEDDING


def stored_task(model: ModelSource, max_seq_length: int | None = None) -> StoredTask:
    """`model` has been `settled`."""
    if max_seq_length is not None and (type(max_seq_length) is not int or max_seq_length < 3):
        raise BertError(f"max_seq_length is {max_seq_length!r}. Give a whole number from 3 up.")
    kind = _kind(model)
    length = max_seq_length or model.metadata.max_seq_length
    known = dataclasses.replace(model.metadata, task=kind, max_seq_length=length)
    model = dataclasses.replace(model, metadata=known)
    model = dataclasses.replace(model, metadata=_MODELS[kind]._completed(model))
    task = _MODELS[kind]._make_task(BertModel.for_loading(model.require_config()), model.metadata)
    model.check_input(task.max_seq_length, bool(model.metadata.text_pair))
    model.load_into(task, may_be_new=task.idle_weights)
    return StoredTask(task, model)


def ready_model(model: ModelSource, max_seq_length: int | None = None) -> Model:
    stored = stored_task(model, max_seq_length)
    return _MODELS[_kind(model)](stored.task, stored.model)
