"""`--initializer=structured`: first weights that already use context and know the frequencies.

Small random weights attend evenly to all tokens, which tells a mask almost nothing, so the gradient
towards useful attention is tiny. Only values change here, so the checkpoint's format does not.
"""

import numpy as np

from official_bert.modeling import BertConfig, BertModel
from official_bert.modeling.families.modernbert import ModernBertConfig
from official_bert.modeling.heads import Network
from official_bert.modeling.layers import named_weights
from official_bert.tasks.pretraining.electra import ReplacedTokenDetection

_VOCABULARY_BIASES = tuple(
    f"{head}/output_bias" for head in ("predictions", "span_boundary", "mask_decoder")
)
_WORD_NORM = 0.6  # of a word's vector. Much shorter ones are swamped by the first updates.
_POSITION_STRIDE = 4  # one pair of columns in this many holds the position
_GOLDEN_RATIO = (5**0.5 - 1) / 2
_NEIGHBOUR_SCORE = 10.0  # a head's attention logit at its own offset
_LEAST_ROTARY_FREQUENCY = 0.12  # slower ones cannot tell neighbours apart


def initialize(network: Network, piece_counts: np.ndarray, seed: int) -> None:
    """For a network that has its random weights."""
    smoothed = piece_counts + 1.0
    for name, weight in named_weights(network).items():
        if name.endswith(_VOCABULARY_BIASES):
            weight.assign(np.log(smoothed / smoothed.sum()))
    bert, rng = network.bert, np.random.default_rng(seed)
    words, positions = bert.embeddings.words, bert.embeddings.positions
    stddev, columns = _WORD_NORM / bert.config.word_size**0.5, np.arange(bert.config.word_size)
    words.assign(rng.normal(0, stddev, words.shape))
    if is_rotary := isinstance(bert.config, ModernBertConfig):
        # Its attention has no biases, so all words share a vector that stands in for them.
        words.assign(words + stddev * (-1.0) ** columns)
    encoders = [bert]
    if isinstance(network, ReplacedTokenDetection):
        encoders.append(network.generator.encoder)
    for encoder in encoders:
        if encoder.projection is not None:  # the embeddings' columns, repeated or cut short
            width, size = encoder.projection.kernel.shape
            encoder.projection.kernel.assign(np.eye(width)[:, np.arange(size) % width])
        if is_rotary:
            _rotate_to_neighbours(encoder)
    size, query = bert.config.hidden_size, getattr(bert.blocks[0].attention, "query", None)
    if positions is None or query is None or query.kernel.shape != (size, size):
        return
    # A pair of columns is a point that turns with the position. Golden-ratio steps spread the
    # frequencies evenly over any first few pairs, which are all that a narrow generator sees.
    pair, rest = np.divmod(columns // 2, _POSITION_STRIDE)
    frequencies = np.pi * ((pair + 0.5) * _GOLDEN_RATIO % 1) * (rest == 0)
    angles = np.arange(positions.shape[0])[:, None] * frequencies + columns % 2 * np.pi / 2
    # A position's vector is as long as a word's.
    positions.assign(np.sin(angles) * (rest == 0) * stddev * (2 * _POSITION_STRIDE) ** 0.5)
    for encoder in encoders:
        encoder.embeddings.positions.assign(positions)
        _attend_to_neighbours(encoder, frequencies, rng)


def _offsets(config: BertConfig, layer: int) -> np.ndarray:
    """Heads look 1 ahead, 1 back, 2 ahead and so on. Every other layer swaps the directions."""
    head = np.arange(config.num_attention_heads)
    return -1 - head if config.left_to_right else (-1) ** (head + layer) * (1 + head // 2)


def _rotate_to_neighbours(bert: BertModel) -> None:
    """Adds one query and one key to all tokens. They line up when rotated by the head's offset."""
    size = bert.config.hidden_size
    shared = (-1.0) ** np.arange(size) * 2**0.5 / size  # gives about 1 for every token
    for layer, block in enumerate(dict.fromkeys(bert.blocks)):
        frequencies, kernel = block.attention._frequencies, block.attention.query_key_value.kernel
        turns = _offsets(bert.config, layer)[:, None] * frequencies  # [heads, head size / 2]
        fast = frequencies > _LEAST_ROTARY_FREQUENCY
        lengths = fast * (_NEIGHBOUR_SCORE * (2 * len(fast)) ** 0.5 / fast.sum()) ** 0.5
        query, key = (
            np.hstack([np.cos(angles) * lengths, np.sin(angles) * lengths]).ravel()
            for angles in (turns, 0 * turns)
        )
        kernel.assign(kernel + np.outer(shared, np.r_[query, key, np.zeros(size)]))


def _attend_to_neighbours(
    bert: BertModel, frequencies: np.ndarray, rng: np.random.Generator
) -> None:
    """Queries and keys read only the position. A key first turns it back by the head's offset."""
    size, heads = bert.config.hidden_size, bert.config.num_attention_heads
    rows = np.arange(size)
    frequencies = frequencies[rows % len(frequencies), None]
    # After LayerNorm, the position has half of a token's squared length.
    stddev = (_NEIGHBOUR_SCORE / (size / 2) / (size // heads) ** 0.5) ** 0.5
    partners, signs = np.minimum(rows ^ 1, size - 1), (-1) ** rows[:, None]
    for layer, block in enumerate(dict.fromkeys(bert.blocks)):
        turns = frequencies * np.repeat(_offsets(bert.config, layer), size // heads)
        query = rng.normal(0, stddev, (size, size)) * (frequencies > 0)
        key = query * np.cos(turns) + signs * query[partners] * np.sin(turns)
        block.attention.query.kernel.assign(query)
        block.attention.key.kernel.assign(key)
