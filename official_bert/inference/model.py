"""What every loaded model can do."""

import dataclasses
import functools
import logging
from collections.abc import Sequence
from typing import Any

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import TextPair, encode_texts
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError
from official_bert.inference.attention import AttentionMaps, attention_maps
from official_bert.inference.inputs import Texts, for_each
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.tasks.embedding.head import SentenceVectors
from official_bert.training.predictor import Predictor

log = logging.getLogger(__name__)


class Model:
    """An encoder alone: calling it embeds. A subclass for each task adds that task's method.

    Attributes:
      task: such as "classification" or "question_answering".
      labels: the names of the classes, if the task has any.
      max_seq_length: the most tokens in one sequence.
      tokenizer: the model's own, with the methods of `FullTokenizer`.
      encoder: the `BertModel`, for use in a Keras model of your own.
    """

    def __init__(self, task: Network, source: ModelSource) -> None:
        self.task = source.metadata.task
        self.labels = source.metadata.labels
        self.max_seq_length = task.max_seq_length
        self.tokenizer = source.tokenizer()
        self.encoder = task.bert
        self._known = source.metadata
        self._predictor = Predictor(task)
        self._warned_of_truncation = False

    @classmethod
    def _completed(cls, source: ModelSource) -> Metadata:
        """The metadata, with a default for each setting that the model does not record."""
        length = source.metadata.max_seq_length or source.require_config().max_position_embeddings
        return dataclasses.replace(source.metadata, max_seq_length=length)

    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Network:
        # It only holds the weights, so a model whose pooling is not supported still loads.
        return SentenceVectors(bert, known.max_seq_length)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.embed(*args, **kwargs)

    def __repr__(self) -> str:
        return f"<official_bert model for {self.task}, max_seq_length={self.max_seq_length}>"

    def embed(self, text: Texts) -> np.ndarray:
        """A vector for a string, [hidden], or for each of a list, [N, hidden].

        A sentence-transformers model pools and normalises in its own way. Any other gives the mean.
        """
        vectors = for_each(
            lambda rows: list(self._embedder(self._encode(rows))["vectors"]), text=text, text_b=None
        )
        shape = [] if isinstance(text, str) else [-1]
        return np.asarray(vectors, np.float32).reshape(*shape, self.encoder.config.hidden_size)

    def attention(self, text: str, text_b: str | None = None) -> AttentionMaps:
        """`.tokens`, `.weights` [layers, heads, tokens, tokens], and `.plot(path, layer)`."""
        if not isinstance(text, str) or not isinstance(text_b, str | None):
            raise BertError("attention takes one string, or two for a pair.")
        return attention_maps(self.encoder, self.tokenizer, self._encode([(text, text_b)]))

    @functools.cached_property
    def _embedder(self) -> Predictor:
        pooling, normalize = self._known.pooling, self._known.normalize
        return Predictor(SentenceVectors(self.encoder, self.max_seq_length, pooling, normalize))

    def _encode(self, texts: Sequence[TextPair]) -> Examples:
        examples, truncated = encode_texts(self.tokenizer, texts, self.max_seq_length)
        self._note_truncation(truncated)
        return examples

    def _note_truncation(self, truncated: int) -> None:
        if truncated and not self._warned_of_truncation:
            self._warned_of_truncation = True
            log.warning(f"Texts of more than max_seq_length={self.max_seq_length} are truncated.")
