"""TinyBERT's data augmentation (Jiao et al., 2020): copies of texts, with some words replaced.

A word's replacements are a masked LM's likeliest words for its place. For a word of several pieces
the paper takes its neighbours in GloVe, which is a download. Here the whole word becomes one mask.
"""

import hashlib
import itertools
from typing import NamedTuple

import numpy as np
import tensorflow as tf

from official_bert.batching.examples import Examples
from official_bert.batching.layouts import Batch, LayoutType
from official_bert.checkpoints.source import ModelSource, Overrides, open_model
from official_bert.errors import BertError, log
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Tensors
from official_bert.modeling.layers import Seed
from official_bert.tasks.base import load_network
from official_bert.tasks.classification.data import Rows
from official_bert.tasks.distillation.cache import CachedPredictor, LogitCache, cache_root
from official_bert.tasks.distillation.settings import DistillationSettings
from official_bert.tasks.pretraining.head import MaskFilling
from official_bert.tokenization import Tokenizer
from official_bert.training.hardware import Hardware

# The paper's values.
REPLACEMENT_PROBABILITY = 0.4
CANDIDATES = 15

_MASKED_TEXTS_AT_ONCE = 1 << 17


def masked_lm_for(settings: DistillationSettings, teacher: ModelSource) -> ModelSource:
    """`--augment_checkpoint`, or else the teacher if it has the head, or `--init_checkpoint`."""
    name = settings.augment_checkpoint
    if not name and not teacher.has_masked_lm_head:
        name = settings.init_checkpoint
    model = open_model(name).resolved(Overrides()) if name else teacher
    remedy = "Give one as --augment_checkpoint, such as google-bert/bert-base-uncased."
    if not model.has_masked_lm_head or model.require_config().left_to_right:
        lacking = settings.augment_checkpoint or "The teacher"
        raise BertError(f"{lacking} is no masked LM, which --augment_factor needs. {remedy}")
    log.info(f"Words are replaced by the masked LM of {name or 'the teacher'}.")
    return model


class _Word(NamedTuple):
    start: int  # in the text's characters
    end: int
    pieces: slice


def _words(tokenizer: Tokenizer, text: str, most_pieces: int) -> tuple[list[int], list[_Word]]:
    """The text's first pieces, and the words among them. Numbers and punctuation are none."""
    ids, starts, ends = tokenizer.encode_with_offsets(text)
    bounds = itertools.pairwise([*tokenizer.word_starts(ids), len(ids)])
    found = (_Word(starts[a], ends[b - 1], slice(a, b)) for a, b in bounds if b <= most_pieces)

    def is_word(word: _Word) -> bool:  # the halves of "don't" are not
        around = text[max(0, word.start - 1) : word.end + 1]
        return text[word.start : word.end].isalpha() and not {"'", "’"}.intersection(around)

    return ids[:most_pieces], [*filter(is_word, found)]


class LikeliestWords(MaskFilling):
    """The ids of the likeliest whole words, [B, count]. The cache knows them as `logits`."""

    def __init__(self, bert: BertModel, max_seq_length: int, whole_words: list[int]) -> None:
        super().__init__(bert, max_seq_length)
        self._whole_words = np.array(whole_words, np.int32)
        self.count = min(CANDIDATES, len(whole_words))

    def call(self, batch: Batch, *, layout_type: LayoutType, seed: Seed = None) -> Tensors:
        logits = super().call(batch, layout_type=layout_type)["logits"]
        best = tf.math.top_k(tf.gather(logits, self._whole_words, axis=1), self.count).indices
        return {"logits": tf.cast(tf.gather(self._whole_words, best), tf.float32)}


class Augmenter:
    """Candidates are cached, so a resumed run has the same copies on any hardware."""

    def __init__(
        self, settings: DistillationSettings, model: ModelSource, length: int, hardware: Hardware
    ) -> None:
        self._settings, self._tokenizer = settings, (tokenizer := model.tokenizer())
        self._length = length = min(length, model.require_config().max_position_embeddings)
        starts = np.flatnonzero(~tokenizer.continuations).tolist()
        whole_words = [piece for piece in starts if tokenizer.readable(piece).isalpha()]
        with hardware.scope():
            network = load_network(model, lambda bert: LikeliestWords(bert, length, whole_words))
        assert model.weights
        described = repr((model.weights.fingerprint(), whole_words)).encode()
        key = f"words-{hashlib.sha256(described).hexdigest()[:16]}"
        cache = LogitCache(cache_root(settings), key, network.count)
        batching = hardware, settings.batch_size("eval")
        columns = [*range(network.count)]
        self._predictor = CachedPredictor(network, *batching, cache, columns, ("positions",))

    def _candidates(self, parsed: list[tuple[list[int], list[_Word]]]) -> list[np.ndarray]:
        """For each text, [words, candidates]: piece ids."""
        mask, found = [self._tokenizer.mask_id], [np.zeros((0, self._predictor.size))]
        places = ((ids, word.pieces) for ids, words in parsed for word in words)
        while chunk := list(itertools.islice(places, _MASKED_TEXTS_AT_ONCE)):
            masked = [(ids[: word.start] + mask + ids[word.stop :], None) for ids, word in chunk]
            targets = {"positions": np.array([1 + word.start for _, word in chunk], np.int32)}
            examples = Examples.from_segments(self._tokenizer, masked, targets)
            found.append(self._predictor(examples, "Replacements for words")["logits"])
        ends = np.cumsum([len(words) for _, words in parsed])
        return np.split(np.concatenate(found).astype(np.int32), ends[:-1])

    def copies(self, rows: list[Rows]) -> Rows:
        """They have no labels, since a replaced word may change the right one."""
        pairs = [pair for part in rows for pair in part.texts]
        texts = list(dict.fromkeys(text for pair in pairs for text in pair if text))
        parsed = [_words(self._tokenizer, text, self._length - 2) for text in texts]
        choices = dict(zip(texts, zip(parsed, self._candidates(parsed), strict=True), strict=True))
        generator = np.random.default_rng(self._settings.seed)

        def changed(text: str) -> str:
            (_, words), candidates = choices[text]
            chosen = np.flatnonzero(generator.random(len(words)) < REPLACEMENT_PROBABILITY)
            for index in chosen[::-1]:
                new = self._tokenizer.readable(generator.choice(candidates[index]))
                text = text[: words[index].start] + new + text[words[index].end :]
            return text

        factor = self._settings.augment_factor
        copies = [(a and changed(a), b and changed(b)) for a, b in pairs for _ in range(factor)]
        log.info(
            f"Made {len(copies):,} copies of {len(pairs):,} texts. The first, "
            f"{pairs[0][0][:200]!r}, became {copies[0][0][:200]!r}."
        )
        return Rows("The augmented copies", copies)
