"""Reads pretraining records: checks every file once, then reads blocks of them in any order."""

import dataclasses
import functools
import hashlib
import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf
from google.protobuf.message import DecodeError

from official_bert.batching.examples import Examples, ShuffledStream, StagedStream, Stream
from official_bert.batching.shards import FRAMING_BYTES, Shards
from official_bert.corpus import objectives
from official_bert.corpus.objectives import (
    BERT,
    HEADER,
    LANGUAGES,
    SECOND_START,
    SENTENCE_ORDER,
    WORD_MARKS,
    Objective,
)
from official_bert.errors import BertError, require, storage_faults
from official_bert.io import files
from official_bert.progress import Progress
from official_bert.tasks.pretraining import masking
from official_bert.tokenization.pipeline import Pipeline
from official_bert.tokenization.vocabulary import CLS, Vocabulary

SEQUENCE_FEATURES = ("input_ids", "input_mask", "segment_ids")
_PREDICTION_FEATURES = ("masked_lm_positions", "masked_lm_ids", "masked_lm_weights")
NEXT_SENTENCE = "next_sentence_labels"

_RECORDS_PER_BLOCK = 256
_BLOCKS_PER_WINDOW = 64
_BLOCKS_PER_SCAN = 32
_EVALUATION_SEED = 1 << 31  # above any --seed, and the same in every run


@dataclasses.dataclass(frozen=True)
class RecordShape:
    max_seq_length: int
    max_predictions_per_seq: int
    has_next_sentence: bool  # or another label for the pair, which the same head learns
    header: objectives.Header | None = None  # of unmasked records

    @property
    def kind(self) -> objectives.RecordKind:
        return self.header.kind if self.header else objectives.RecordKind.MASKED

    def __str__(self) -> str:
        kind = self.header or ("sentence pairs" if self.has_next_sentence else "masked-LM only")
        return f"length {self.max_seq_length}, {self.max_predictions_per_seq} predictions, {kind}"

    def features(self) -> dict[str, tf.io.FixedLenFeature]:
        sizes = dict.fromkeys(SEQUENCE_FEATURES, self.max_seq_length)
        if self.header:
            sizes |= {WORD_MARKS: self.max_seq_length, HEADER: len(self.header.to_integers())}
        else:
            sizes |= dict.fromkeys(_PREDICTION_FEATURES, self.max_predictions_per_seq)
        if self.kind == objectives.RecordKind.TRANSLATIONS:
            sizes |= {SECOND_START: 1, LANGUAGES: 2 * objectives.LANGUAGE_BYTES}
        if self.has_next_sentence:
            sizes[SENTENCE_ORDER if self.header else NEXT_SENTENCE] = 1
        return {
            name: tf.io.FixedLenFeature([size], tf.float32 if "weights" in name else tf.int64)
            for name, size in sizes.items()
        }


def damaged(path: str, count: int) -> BertError:
    return BertError(
        f"{path} is cut short or damaged after record {count:,}, or is not an uncompressed "
        "TFRecord file. Copy it again, or make it with create_pretraining_data.py."
    )


def _first_shape(path: str) -> RecordShape | None:
    """None for an empty file."""
    try:
        with storage_faults(path):
            first = next(iter(tf.data.TFRecordDataset(path)), None)
    except tf.errors.DataLossError:
        raise damaged(path, 0) from None
    return None if first is None else _shape_of(first.numpy(), path)


def _shape_of(record: bytes, path: str) -> RecordShape:
    try:
        features = tf.train.Example.FromString(record).features.feature
    except DecodeError:
        raise damaged(path, 0) from None
    header = None
    if HEADER in features:
        header = objectives.Header.from_integers(features[HEADER].int64_list.value, path)
    for name in (*SEQUENCE_FEATURES, *([WORD_MARKS] if header else _PREDICTION_FEATURES)):
        if name not in features:
            raise BertError(
                f"{path} holds no pretraining records: the feature {name} is missing. "
                "Make them with create_pretraining_data.py."
            )
    length = len(features["input_ids"].int64_list.value)
    if header:
        has_pairs = header.kind == objectives.RecordKind.ORDERED_PAIRS
        return RecordShape(length, header.max_predictions_per_seq, has_pairs, header)
    predictions = len(features["masked_lm_ids"].int64_list.value)
    return RecordShape(length, predictions, NEXT_SENTENCE in features)


def common_shape(paths: Sequence[str]) -> RecordShape:
    """Of the URLs, only the first and the last are opened, as each fetches up to 64 MiB.

    The others are compared when they are read.
    """
    urls = [path for path in paths if files.is_url(path)]
    skipped = {*urls[1:-1]} - {*urls[:1], *urls[-1:]}
    shapes = {
        path: shape for path in paths if path not in skipped and (shape := _first_shape(path))
    }
    shapes = shapes or {path: shape for path in urls[1:-1] if (shape := _first_shape(path))}
    require(shapes, f"{paths[0]} holds no records. Make them with create_pretraining_data.py.")
    first_path, first = next(iter(shapes.items()))
    for path, shape in shapes.items():
        _require_shape(path, shape, first_path, first)
    return first


def _require_shape(path: str, shape: RecordShape, other: str, wanted: RecordShape) -> None:
    require(
        shape == wanted, f"{path} has {shape}, but {other} has {wanted}. Use one kind in a run."
    )


class PretrainingRecords:
    """Record files of one shape. Memory holds an index of 32 bytes for every 256 records.

    Examples always come with masked-LM targets: unmasked records get them as `objective` says.
    """

    def __init__(
        self,
        paths: list[str],
        vocab_size: int,
        type_vocab_size: int,
        objective: Objective = BERT,
        languages: Sequence[str] = (),
    ) -> None:
        self.paths, self.shape = paths, common_shape(paths)
        self._languages = np.array([code.encode() for code in languages], bytes)
        self._masking = objective.masking
        if (header := self.shape.header) and header.vocab_size > vocab_size:
            raise BertError(
                f"{paths[0]} was made with a vocabulary of {header.vocab_size:,}, but the model's "
                f"vocab_size is {vocab_size:,}. Make the records with the model's own vocabulary."
            )
        self._limits = {
            "input_ids": vocab_size,
            "input_mask": 2,
            "segment_ids": type_vocab_size,
            "masked_lm_ids": vocab_size,
            "masked_lm_positions": self.shape.max_seq_length,
            NEXT_SENTENCE: 2,
            SENTENCE_ORDER: 2,
            SECOND_START: self.shape.max_seq_length + 1,
            WORD_MARKS: objectives.CONTINUES_WORD + 1,
        }

    def check_vocabulary(self, vocabulary: Vocabulary | None) -> None:
        """Unmasked records name theirs, which may have grown since. Others show only `[CLS]`."""
        fits = True  # with a vocab.txt, masked records may start as they like, as in 2018
        if vocabulary and (header := self.shape.header):
            tokens = vocabulary.tokens[: header.vocab_size]
            fits = objectives.vocabulary_checksum(tokens) == header.vocabulary_checksum
        elif isinstance(vocabulary, Pipeline):
            fits = vocabulary.special_id(CLS) in self.first(1).token_ids[[0, -1]]
        if vocabulary and not fits:
            raise BertError(
                f"{self.paths[0]} was made with another vocabulary than {vocabulary.path}. "
                "Make the records with the model's own."
            )

    def _with_targets(
        self, examples: Examples, position: int, seed: int, masked_lm_prob: float | None = None
    ) -> Examples:
        if self._masking is None:
            return masking.with_next_tokens(examples, self.shape.max_seq_length)
        if self.shape.header is None:
            return examples
        header = masking.at_rate(self.shape.header, masked_lm_prob, self.shape.max_seq_length)
        return masking.mask_afresh(examples, header, self._masking, seed, position)

    def _scan(self, path: str) -> Iterator[tuple[tf.Tensor, dict[str, np.ndarray]]]:
        """A file's records, many at a time, both raw and parsed. Faults name the file."""
        count = 0
        dataset = tf.data.TFRecordDataset(path, buffer_size=1 << 20)
        try:
            with storage_faults(path):
                for records in dataset.batch(_RECORDS_PER_BLOCK * _BLOCKS_PER_SCAN).prefetch(1):
                    if not count:
                        shape = _shape_of(records[0].numpy(), path)
                        _require_shape(path, shape, "another file", self.shape)
                    features = self._parse(records)
                    self._check(features, path, count)
                    yield records, features
                    count += len(records)
        except tf.errors.DataLossError:
            raise damaged(path, count) from None
        except tf.errors.InvalidArgumentError:
            cause = f"not every record has {self.shape}, as the first does"
            raise BertError(f"{path}: {cause}. Make it again.") from None

    def _parse(self, records: tf.Tensor | list[bytes]) -> dict[str, np.ndarray]:
        parsed = tf.io.parse_example(records, self.shape.features())
        features = {name: values.numpy() for name, values in parsed.items()}
        if LANGUAGES in features:
            features[LANGUAGES] = self._language_ids(features[LANGUAGES])
        return features

    def _language_ids(self, stored: np.ndarray) -> np.ndarray:
        """[N, 2]: rows of the model's language embeddings, or -1. Zeros if it has none."""
        codes = stored.astype(np.uint8).view(f"S{objectives.LANGUAGE_BYTES}")
        if not len(self._languages):
            return np.zeros(codes.shape, np.int32)
        matches = codes[..., None] == self._languages
        return np.where(matches.any(-1), matches.argmax(-1), -1)

    def _check(self, features: dict[str, np.ndarray], path: str, records_before: int) -> None:
        def refuse(bad: np.ndarray, cause: str) -> None:
            if bad.any():
                number = records_before + int(np.nonzero(bad)[0][0]) + 1
                raise BertError(f"{path}, record {number:,}: {cause}")

        if self._limits["segment_ids"] == 1:
            refuse(
                features["segment_ids"] > 0,
                "segment_ids has a second segment, but the model's type_vocab_size is 1. Make the "
                "records with the model as --init_checkpoint, or with --objective=roberta.",
            )
        if LANGUAGES in features:
            known = b", ".join(self._languages).decode()
            refuse(
                features[LANGUAGES] < 0,
                f"it is in a language that the model has no embedding for. The model has {known}. "
                "Name the table's columns by those codes.",
            )
        for name, limit in self._limits.items():
            if name in features:
                refuse(
                    (features[name] < 0) | (features[name] >= limit),
                    f"{name} has a value outside this model's 0 to {limit - 1}. "
                    "Make the records with the model's own vocabulary.",
                )
        mask = features["input_mask"]
        refuse(
            (mask[:, :1] == 0) | (mask[:, 1:] > mask[:, :-1]).any(axis=1, keepdims=True),
            "input_mask is not ones followed by zeros. Make the records again.",
        )
        if header := self.shape.header:
            refuse(
                features[HEADER] != header.to_integers(),
                "it was made with other settings than the first. Use one kind in a run.",
            )
            is_text, lengths = features[WORD_MARKS] != objectives.NOT_TEXT, mask.sum(axis=1)
            # [CLS] comes first, or else last after a [SEP].
            ends = np.take_along_axis(is_text, np.maximum(lengths[:, None] - [1, 2], 0), 1)
            refuse(
                (is_text & (mask == 0)).any(axis=1) | (is_text[:, 0] & ends.any(axis=1)),
                f"{WORD_MARKS} marks padding or [CLS] as text. Make the records again.",
            )

    def first(self, count: int) -> Examples:
        """The first `count` records in order, or all if there are fewer. Masks never change."""
        parts, taken = [], 0
        for _, features in itertools.chain.from_iterable(map(self._scan, self.paths)):
            examples = _examples(features)
            examples = examples.take(np.arange(min(count - taken, len(examples))))
            parts.append(self._with_targets(examples, taken, _EVALUATION_SEED))
            taken += len(examples)
            if taken == count:
                break
        return Examples.concatenate(parts)

    def index(self) -> "RecordIndex":
        """Reads everything once, so that a bad file is found before training starts."""
        blocks, digest, shards = [], hashlib.sha256(), Shards(self.paths)
        counts = np.zeros(self._limits["input_ids"], np.int64)
        if header := self.shape.header:
            digest.update(repr(header.to_integers()).encode())
        with Progress("Checking records", len(self.paths), "files") as progress:
            for number, path in enumerate(self.paths):
                offset, is_copied = 0, shards.start_copy(number)
                for records, features in self._scan(path):
                    if is_copied:
                        shards.copy(records.numpy())
                    sizes = tf.strings.length(records).numpy() + FRAMING_BYTES
                    digest.update(features["input_ids"].sum(axis=1).tobytes())
                    counts += np.bincount(_predictable_pieces(features), minlength=len(counts))
                    for first in range(0, len(sizes), _RECORDS_PER_BLOCK):
                        block = sizes[first : first + _RECORDS_PER_BLOCK]
                        blocks.append((number, offset, int(block.sum()), len(block)))
                        offset += blocks[-1][2]
                if offset != files.size(path):  # a few stray bytes read as a clean end
                    raise damaged(path, sum(block[3] for block in blocks if block[0] == number))
                progress.update()
        return RecordIndex(np.array(blocks, np.int64), digest.hexdigest()[:16], shards, counts)

    def shuffled(
        self, index: "RecordIndex", seed: int, masked_lm_prob: float | None = None
    ) -> Stream:
        def load(chosen: np.ndarray) -> Examples:
            records: list[bytes] = []
            for number, offset, size, _ in index.blocks[chosen].tolist():
                records += index.shards.read(number, offset, size)
            return _examples(self._parse(records))

        stream = ShuffledStream(index.blocks[:, 3], load, seed, _BLOCKS_PER_WINDOW)
        stage = functools.partial(self._with_targets, seed=seed, masked_lm_prob=masked_lm_prob)
        return StagedStream(stream, stage)


@dataclasses.dataclass(frozen=True)
class RecordIndex:
    blocks: np.ndarray  # [blocks, 4]: file number, byte offset, bytes, records
    digest: str
    shards: Shards
    piece_counts: np.ndarray  # [vocab_size]: how often each stands where it may be predicted

    def __len__(self) -> int:
        return int(self.blocks[:, 3].sum())


def _predictable_pieces(features: dict[str, np.ndarray]) -> np.ndarray:
    if WORD_MARKS in features:
        return features["input_ids"][features[WORD_MARKS] != objectives.NOT_TEXT]
    return features["masked_lm_ids"][features["masked_lm_weights"] > 0]


def _examples(features: dict[str, np.ndarray]) -> Examples:
    targets = {
        name: values if values.dtype.kind == "f" else values.astype(np.int32)
        for name, values in features.items()
        if name not in (*SEQUENCE_FEATURES, HEADER)
    }
    for name in targets.keys() & {NEXT_SENTENCE, SENTENCE_ORDER}:
        targets[NEXT_SENTENCE] = targets.pop(name)[:, 0]
    ids, mask, segments = (features[name] for name in SEQUENCE_FEATURES)
    return Examples.from_padded(ids, mask, segments, targets)
