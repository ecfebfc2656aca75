"""What each token attends to, in every layer and head."""

import dataclasses
import math
import os
import warnings
from typing import Any

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import CompactLayout, pack
from official_bert.checkpoints.weights import require_finite
from official_bert.errors import require
from official_bert.modeling import BertModel
from official_bert.process import refuse_after_fork
from official_bert.tokenization import Tokenizer

_HEADS_PER_ROW = 4
_MOST_LABELLED_TOKENS = 64


@dataclasses.dataclass(frozen=True)
class AttentionMaps:
    tokens: list[str]
    weights: np.ndarray  # [layers, heads, from token, to token]; each row sums to 1

    def plot(self, path: str | os.PathLike[str] | None = None, layer: int = -1) -> Any:
        """A matplotlib figure of one layer's heads. It is saved if there is a `path`."""
        from matplotlib.figure import Figure

        depth, heads, count, _ = self.weights.shape
        last = depth - 1
        require(-depth <= layer < depth, f"layer is {layer}, but the model has layers 0 to {last}.")
        columns = min(heads, _HEADS_PER_ROW)
        rows, inches = math.ceil(heads / columns), 2 + 0.13 * min(count, _MOST_LABELLED_TOKENS)
        figure = Figure((columns * inches + 1, rows * inches + 0.4), layout="constrained")
        figure.suptitle(f"Layer {layer % depth}: each row attends to the columns")
        for head, weights in enumerate(self.weights[layer]):
            axes = figure.add_subplot(rows, columns, head + 1, title=f"Head {head}")
            image = axes.imshow(weights, cmap="Blues", vmin=0, vmax=self.weights[layer].max())
            if count <= _MOST_LABELLED_TOKENS:
                style: dict[str, Any] = {"fontsize": 8, "parse_math": False}
                axes.set_xticks(range(count), self.tokens, rotation=90, **style)
                axes.set_yticks(range(count), self.tokens, **style)
        figure.colorbar(image, ax=figure.axes, shrink=0.6)
        if path is not None:
            with warnings.catch_warnings():
                warnings.filterwarnings("once", "Glyph")  # the default font lacks some scripts
                figure.savefig(path)
        return figure


def attention_maps(bert: BertModel, tokenizer: Tokenizer, example: Examples) -> AttentionMaps:
    """Of one example."""
    refuse_after_fork()
    batch = tf.nest.map_structure(tf.constant, pack(example, 1).tokens)
    layout = bert.lay_out(batch, CompactLayout)
    weights = [
        tf.nn.softmax(block.attention_scores(hidden, layout)[0])
        for block, hidden in zip(bert.blocks, bert.hidden_states(layout)[:-1], strict=True)
    ]
    require_finite(weights)
    tokens = tokenizer.convert_ids_to_tokens(example.token_ids.tolist())
    return AttentionMaps(tokens, np.stack(weights))
