"""A trained model, ready to answer: what `official_bert.load` and `train` return."""

from __future__ import annotations

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

import official_bert.api
from official_bert import tasks
from official_bert.batching import passages
from official_bert.checkpoints import metadata, sentence_model
from official_bert.checkpoints.formats.onnx_folder import OnnxWeights
from official_bert.checkpoints.source import ModelSource, StoredTask
from official_bert.checkpoints.weights import LiveWeights
from official_bert.errors import BertError, log, require
from official_bert.process import refuse_after_fork
from official_bert.tasks.base import load_network
from official_bert.tasks.spans import checked_span
from official_bert.training.onnx_predictor import OnnxPredictor
from official_bert.training.runtime import BatchRuntime

if TYPE_CHECKING:
    from official_bert.tasks.attention import AttentionMaps

Texts = str | Iterable[str]

# Inputs are sorted by length within a chunk, and only one chunk's tensors are in memory.
_ROWS_PER_CHUNK = 1024


def _task_name(model: ModelSource) -> str:
    """What the model records. A 2018 checkpoint records nothing, so its heads decide."""
    if name := model.metadata.task:
        remedy = "Fine-tune it first."
        require(name in tasks.FOLDERS, f"The model's task, {name}, is not supported. {remedy}")
        return name
    if model.has_span_head:
        return metadata.QUESTION_ANSWERING
    if outputs := model.classifier_outputs:
        return metadata.CLASSIFICATION if outputs > 1 else metadata.REGRESSION
    return metadata.PRETRAINING if model.has_masked_lm_head else metadata.EMBEDDING


def stored_task(model: ModelSource, max_seq_length: int | None = None) -> StoredTask:
    """`model` has been `resolved`."""
    if max_seq_length is not None and (type(max_seq_length) is not int or max_seq_length < 3):
        raise BertError(f"max_seq_length is {max_seq_length!r}. Give a whole number from 3 up.")
    name, length = _task_name(model), max_seq_length or model.metadata.max_seq_length
    if max_seq_length:  # it holds for vectors too
        model = model.with_metadata(embed_max_seq_length=None)
    task_type = tasks.task_type(name)
    model = task_type.completed(model.with_metadata(task=name, max_seq_length=length))
    task = task_type.create(tasks.settings_type(name)(), model)
    task.prepare(None)
    model.check_input(task.length, bool(model.metadata.text_pair))
    is_onnx = isinstance(model.weights, OnnxWeights)
    return StoredTask(task, None if is_onnx else load_network(model, task.build), model)


def runtime_of(stored: StoredTask, batch_size: int | None = None) -> BatchRuntime:
    if isinstance(stored.model.weights, OnnxWeights):
        return OnnxPredictor(stored.model.weights, batch_size)
    from official_bert.training.predictor import Predictor

    return Predictor(stored.network, batch_size=batch_size)


class Model:
    """An encoder alone: calling it embeds. A subclass for each task adds that task's method.

    Attributes:
      task: such as "classification" or "question_answering".
      labels: the names of the classes, if the task has any.
      max_seq_length: the most tokens in one sequence.
      tokenizer: the model's own, with the methods of `FullTokenizer`.
      encoder: the `BertModel`, for use in a Keras model of your own. None for an ONNX export.
    """

    def __init__(self, stored: StoredTask) -> None:
        self._task, self._network, source = stored
        self.task = str(source.metadata.task)
        self.labels = source.metadata.labels
        self.max_seq_length = self._task.length
        self.tokenizer = self._task.tokenizer
        self.encoder: Any = None
        self._source: Any = source
        if self._network is not None:
            self.encoder = self._network.bert
            # The weights in memory win, in case the caller has trained `encoder` further.
            weights = LiveWeights(self._network, source.weights)
            self._source = dataclasses.replace(source, weights=weights)
        self._predictor = runtime_of(stored)
        self._state_runtimes: dict[tuple[int, ...], BatchRuntime] = {}  # by their layers
        self._warned_of_truncation = False

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.embed(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<official_bert model for {self.task}, max_seq_length={self.max_seq_length}>"

    def embed(
        self, text: Texts, prompt_name: str | None = None, truncate_dim: int | None = None
    ) -> np.ndarray:
        """A vector for a string, [size], or for each of a list, [N, size].

        A sentence-transformers model pools, normalises and truncates in its own way, also once it
        is fine-tuned. Any other gives the mean. `prompt_name` is "query", "document" or another of
        the model's prompts. `truncate_dim` keeps that many first values, which are not rescaled.
        """
        if truncate_dim is not None and (type(truncate_dim) is not int or truncate_dim < 1):
            raise BertError(f"truncate_dim is {truncate_dim!r}. Give a whole number above 0.")
        prompt = sentence_model.prompt_of(self._source.metadata, prompt_name)
        found = for_each(functools.partial(self._vectors, prompt), text=text)
        vectors = np.asarray(found, np.float32) if len(found) else self._vectors("", [""])[:0]
        if (truncate_dim or 0) > (size := vectors.shape[-1]):
            raise BertError(f"truncate_dim is {truncate_dim}, but the vectors have {size} values.")
        kept = truncate_dim or self._source.metadata.truncate_dim
        return np.ascontiguousarray(vectors[..., :kept])

    def embed_spans(
        self, text: str, spans: Iterable[Sequence[int]], layers: Sequence[int] = (-1,)
    ) -> np.ndarray:
        """A vector for each `(start, end)` of a text of any length, [spans, hidden size].

        It is the mean, over the span's pieces and these `layers`, of their vectors in context.
        Layer 0 is the first block, and -1 the last.
        """
        self._require_network("embed spans")
        are_given = isinstance(text, str) and isinstance(spans, Iterable)
        require(are_given, "embed_spans takes one string, and a list of its spans.")
        depth = len(self.encoder.blocks)
        are_layers = isinstance(layers, list | tuple | range) and len(layers) > 0
        require(
            are_layers and all(type(one) is int and -depth <= one < depth for one in layers),
            f"layers is {layers!r}. Give a list of whole numbers from {-depth} to {depth - 1}.",
        )
        pieces, covered = self.tokenizer.encode_with_offsets(text), []
        for index, span in enumerate(spans):
            start, end = checked_span(text, span, f"spans[{index}]")
            covered.append(passages.pieces_between(pieces, start, end))
            require(covered[-1], f"spans[{index}] is {text[start:end][:40]!r}, which has no word.")
        whole = [passages.Passage(pieces.ids, [])]
        windows = passages.make_windows(self.tokenizer, whole, self._embed_length)
        states = self._states(tuple(layers))(windows.examples)["hidden_states"]
        vectors = [states[windows.piece_tokens[own]].mean(axis=(0, 1)) for own in covered]
        return np.array(vectors, np.float32).reshape(len(covered), states.shape[-1])

    def _states(self, layers: tuple[int, ...]) -> BatchRuntime:
        from official_bert.modeling.heads import HiddenStates

        if layers not in self._state_runtimes:
            network = HiddenStates(self.encoder, self._embed_length, layers)
            self._state_runtimes[layers] = runtime_of(StoredTask(self._task, network, self._source))
        return self._state_runtimes[layers]

    def attention(self, text: str, text_b: str | None = None) -> AttentionMaps:
        """`.tokens`, `.weights` [layers, heads, tokens, tokens], and `.plot(path, layer)`."""
        self._require_network("show its attention")
        from official_bert.tasks.attention import attention_maps

        is_one = isinstance(text, str) and isinstance(text_b, str | None)
        require(is_one, "attention takes one string, or two for a pair.")
        example = self._task.encode_texts([(text, text_b)])
        return attention_maps(self.encoder, self.tokenizer, example)

    def export(
        self, export_dir: str | os.PathLike[str], format: str = "serving", **settings: Any
    ) -> list[str]:
        """Writes the model as `export_model.py` does, and returns the paths that it wrote.

        `format` is serving, hub, huggingface, tf1, litert or onnx. `settings` are that script's
        other flags, such as `int8`, `archive` and `max_seq_length`.
        """
        self._require_network("be exported again")
        return official_bert.api.export(self, export_dir=export_dir, format=format, **settings)

    def _require_network(self, action: str) -> None:
        if self._network is None:
            raise self._source.weights.refusal(action)

    @functools.cached_property
    def _embedder(self) -> BatchRuntime:
        sentence_model.check(self._source.metadata, self._source.shapes)
        if self.task == metadata.EMBEDDING:
            return self._predictor
        self._require_network("embed")
        network = sentence_model.network(self.encoder, self._embed_length, self._source)
        return runtime_of(StoredTask(self._task, network, self._source))

    @functools.cached_property
    def _embed_length(self) -> int:
        return self._source.embed_length or self.max_seq_length

    def _vectors(self, prompt: str, texts: list[str]) -> np.ndarray:
        refuse_after_fork()
        length, recorded = self._embed_length, self._source.metadata
        examples, truncated = sentence_model.encode(self.tokenizer, texts, length, recorded, prompt)
        if truncated and not self._warned_of_truncation:
            self._warned_of_truncation = True
            log.warning(f"Texts of more than max_seq_length={length} are truncated.")
        return self._embedder(examples)["vectors"]

    def _answers(self, records: Any, *options: Any) -> Any:
        return self._task.answers(records, self._predictor, *options)


def load(name: str) -> Model:
    """For a task that uses another model."""
    return official_bert.api.load(name)


def strings_of(name: str, texts: Any) -> list[str]:
    """Refuses a table or a mapping, of which a loop would give the names and not the texts."""
    if isinstance(texts, bytes | Mapping) or not isinstance(texts, Iterable):
        raise BertError(f"{name} is a {type(texts).__name__}. Give a string or a list of strings.")
    if hasattr(texts, "columns") or hasattr(texts, "column_names"):
        raise BertError(f"{name} is a table. Give one column, or call official_bert.predict.")
    strings = list(texts)
    for index, text in enumerate(strings):
        if not isinstance(text, str):
            raise BertError(f"{name}[{index}] is {repr(text)[:40]}, but must be a string.")
    return strings


def for_each(answer: Callable[..., Iterable[Any]], **columns: Texts | None) -> Any:
    """Calls `answer` on each chunk of rows, with a list for each column.

    A lone string, or a `text_b` of None, is repeated in every row. If no column is a list, there is
    one row, and its result is returned bare.
    """
    lists = {
        name: strings_of(name, texts)
        for name, texts in columns.items()
        if not isinstance(texts, str) and (texts is not None or name != "text_b")
    }
    if len({len(texts) for texts in lists.values()}) > 1:
        counts = " and ".join(f"{name} has {len(texts)}" for name, texts in lists.items())
        raise BertError(f"The lists differ in length: {counts}.")
    count = max(map(len, lists.values()), default=1)
    cells = [lists.get(name, [texts] * count) for name, texts in columns.items()]
    results: list[Any] = []
    for first in range(0, count, _ROWS_PER_CHUNK):
        results.extend(answer(*(column[first : first + _ROWS_PER_CHUNK] for column in cells)))
    return results if lists else results[0]
