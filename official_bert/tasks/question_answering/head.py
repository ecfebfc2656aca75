"""Where an answer starts and ends in a context."""

from official_bert.batching.layouts import MASKED_SCORE, Batch, LayoutType
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, Tensors
from official_bert.modeling.layers import Projection, Seed, cross_entropy


class SpanExtraction(Network):
    """Targets `start_positions`, `end_positions`: [B]. Outputs `start_logits`, `end_logits`.

    Padding is left out of the softmax, so the loss does not depend on `max_seq_length`.
    """

    head_name = "cls/squad"
    token_outputs = ("start_logits", "end_logits")

    def __init__(self, bert: BertModel, max_seq_length: int) -> None:
        super().__init__(bert, max_seq_length)
        self.idle_weights = bert.token_idle_weights
        self.head = Projection(bert.config.hidden_size, 2, name="span")

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        layout = self.bert.lay_out(batch.tokens, layout_type)
        hidden = self.bert.for_token_heads(self.bert.encode(layout, seed)[-1])
        logits = layout.per_sequence(self.head(hidden), MASKED_SCORE)
        return {"start_logits": logits[..., 0], "end_logits": logits[..., 1]}

    def losses_of(self, outputs: Tensors, batch: Batch) -> Tensors:
        start, end = (
            cross_entropy(batch.targets[f"{side}_positions"], outputs[f"{side}_logits"])
            for side in ("start", "end")
        )
        return {"loss": (start + end) / 2}
