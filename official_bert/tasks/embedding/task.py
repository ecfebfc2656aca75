"""An encoder with no head. It answers with a vector, and cannot be trained yet."""

from typing import Any

from official_bert.batching.examples import Examples
from official_bert.export.sequences import Tensors
from official_bert.export.signatures import Served, Signatures
from official_bert.modeling import BertModel
from official_bert.modeling.heads import POOLINGS, Network, SentenceVectors, check_pooling
from official_bert.tasks.base import Task
from official_bert.tasks.model import Model
from official_bert.training.predictor import Runtime


class EmbeddingTask(Task):
    names = ("embedding",)
    model_type = Model

    def build(self, encoder: BertModel) -> Network:
        """A model whose pooling is not supported still loads, and can be fine-tuned."""
        own = self.model.metadata
        pooling = own.pooling if own.pooling in POOLINGS else None
        return SentenceVectors(encoder, self.length, pooling, own.normalize)

    def encode(self, records: list[str]) -> Examples:
        return self.encode_texts([(text, None) for text in records])

    def predict(self, inputs: Examples, runtime: Runtime) -> Any:
        check_pooling(self.model.metadata.pooling)
        return runtime(inputs)["vectors"][:, : self.model.metadata.truncate_dim]

    def columns(self, answer: Any) -> dict[str, Any]:
        return {"vector": answer}

    def signatures(self, served: Served) -> Signatures:
        """Each gives `vector`, [B, hidden]."""
        check_pooling(self.model.metadata.pooling)
        shapes = {"vectors": [served.network.bert.config.hidden_size]}
        size = self.model.metadata.truncate_dim

        def from_text(text: Any) -> Tensors:
            segments = served.truncate([served.segment(text)])
            return {"vector": served.segment_outputs(segments, shapes)["vectors"][:, :size]}

        def from_ids(inputs: Tensors) -> Tensors:
            return {"vector": served.row_outputs(inputs, shapes)["vectors"][:, :size]}

        return served.signatures(
            lambda: served.text_signature(from_text, "text"), served.ids_signature(from_ids)
        )
