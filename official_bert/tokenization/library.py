"""Byte-level BPE, SentencePiece and extended WordPiece, through the `tokenizers` library.

`make_tokenizer` chooses between those and the 2018 WordPiece. `plain_wordpiece` goes the other way.
"""

import functools
import hashlib
import json
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tokenizers

from official_bert.errors import BertError
from official_bert.tokenization import words
from official_bert.tokenization.base import Encoding, Template, Tokenizer
from official_bert.tokenization.moses import MosesTokenizer
from official_bert.tokenization.pipeline import Pipeline, additions_to_2018, is_matched_in_text
from official_bert.tokenization.vocabulary import CLS, SEP, Vocabulary
from official_bert.tokenization.wordpiece import FullTokenizer

_SENTENCEPIECE_SPACE = "▁"
# The library needs hundreds of bytes for each character, so a long text is encoded in parts.
_PART_CHARACTERS = 1 << 17
MAX_PART_CHARACTERS = 1 << 22
_BETWEEN_WORDS = re.compile(r"(?<=\w) (?=\w)")
_CONTROL = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def _for_plain_text(pipeline: Pipeline) -> dict[str, Any]:
    """The definition, changed so that no text gives the id of a special token."""
    definition = json.loads(pipeline.definition)
    model = definition["model"]
    for token in definition["added_tokens"]:
        token["special"] = not is_matched_in_text(token, pipeline.roles, model)
        if token["special"] and model["type"] == "Unigram" and token["id"] < len(model["vocab"]):
            # The library would match it as a piece, which SentencePiece never does. Spaces have
            # been replaced by then, so this name matches nothing.
            token["content"] = model["vocab"][token["id"]][0] = f" {token['content']}"
    return definition


@functools.lru_cache(maxsize=2)  # a large vocabulary takes seconds to load
def _load(pipeline: Pipeline) -> tuple[tokenizers.Tokenizer, Template, str]:
    """The library's tokenizer, which adds nothing to a text; the template; its rules' digest."""
    definition = _for_plain_text(pipeline)
    try:
        backend = tokenizers.Tokenizer.from_str(json.dumps(definition))
        if (model := definition["model"])["type"] == "Unigram":
            # The library's JSON reader rounds scores, which decides ties unlike SentencePiece.
            pieces, fallback = list(map(tuple, model["vocab"])), bool(model.get("byte_fallback"))
            backend.model = tokenizers.models.Unigram(pieces, model["unk_id"], fallback)
        single, pair = backend.encode(""), backend.encode("", "")
        backend.encode("Any téxt, 文.")
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # the library's panics are no Exceptions
        raise BertError(
            f"{pipeline.path} is not a usable tokenizer ({error}). Download it again."
        ) from None
    first, last = (pipeline.special_id(role) for role in (CLS, SEP))
    templates: dict[Any, Template] = {
        ((first, last), (first, last, last), 1): Template(),
        ((first, last), (first, last, last), 0): Template(second_segment=0),
        ((first, last), (first, last, last, last), 0): Template(2, second_segment=0),
        ((last, first), (last, last, first), 2): Template(cls_last=True),
    }
    template = templates.get((tuple(single.ids), tuple(pair.ids), *pair.type_ids[-1:]))
    if template is None:
        raise BertError(
            f"{pipeline.path} lays a pair out as {' '.join(pair.tokens)}. Only BERT's, "
            "RoBERTa's and XLNet's layouts are supported."
        )
    backend.post_processor = None
    backend.encode_special_tokens = True
    rules = [definition[part] for part in ("normalizer", "pre_tokenizer", "model")]
    rules += [token for token in definition["added_tokens"] if not token["special"]]
    return backend, template, hashlib.sha256(json.dumps(rules, sort_keys=True).encode()).hexdigest()


class LibraryTokenizer(Tokenizer):
    """Threads may share one: nothing changes once it is made."""

    def __init__(self, pipeline: Pipeline) -> None:
        super().__init__(pipeline, pipeline.lower_case)
        self.backend, self.template, self._digest = _load(pipeline)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.vocabulary,), self._model_settings

    @property
    def identity(self) -> tuple[Any, ...]:
        return self.vocabulary.tokens, self._digest

    def _encode_parts(self, text: str) -> Iterator[tuple[int, tokenizers.Encoding]]:
        """Each part's first character, and its pieces."""
        if not text.isascii():  # the library refuses half a surrogate pair
            text = _SURROGATE.sub("\ufffd", text)
        # The library shifts every offset if its normalizer deletes a text's first characters.
        first, normalizer = 0, self.backend.normalizer
        while (
            normalizer
            and _CONTROL.match(text, first)
            and normalizer.normalize_str(f"{text[first]}a") == normalizer.normalize_str("a")
        ):
            first += 1
        while first < len(text):
            space = _BETWEEN_WORDS.search(text, first + _PART_CHARACTERS)
            last = space.start() if space else len(text)
            if last - first > MAX_PART_CHARACTERS:
                raise BertError(
                    f"The text that starts {text[:30]!r} goes on for {last - first:,} characters "
                    f"with no space between words. The limit is {MAX_PART_CHARACTERS:,}. Split it."
                )
            yield first, self.backend.encode(text[first:last], add_special_tokens=False)
            first = last

    def encode(self, text: str) -> list[int]:
        ids = []
        for _, part in self._encode_parts(text):
            ids += part.ids
        return ids

    def encode_with_offsets(self, text: str) -> Encoding:
        """Pieces that share a character all have it. A piece of white space has none."""
        encoding = Encoding([], [], [])
        for first, part in self._encode_parts(text):
            encoding.ids.extend(part.ids)
            for start, end in part.offsets:
                rest = text[first + start : first + end].lstrip()
                encoding.starts.append(start := first + end - len(rest))
                encoding.ends.append(start + len(rest.rstrip()))
        words.extend_over_marks(text, encoding.starts, encoding.ends)
        return encoding


class SpaceKeepingTokenizer(LibraryTokenizer):
    """Byte-level BPE and SentencePiece, where a word's first piece holds the space before it."""

    def encode_spaced(self, text: str) -> list[int]:
        return self.encode(f" {text}") if (text := text.strip()) else []

    def encode_as_words(self, text: str) -> Encoding:
        encoding = Encoding([], [], [])
        for first, last in words.corpus_words(text):
            word = self.encode_with_offsets(f" {text[first:last]}")
            encoding.ids.extend(word.ids)
            encoding.starts.extend(first + max(start - 1, 0) for start in word.starts)
            encoding.ends.extend(first + max(end - 1, 0) for end in word.ends)
        words.extend_over_marks(text, encoding.starts, encoding.ends)
        return encoding

    @functools.cached_property
    def piece_texts(self) -> list[str]:
        """What each piece stands for. Part of a character is U+FFFD."""
        if "ByteLevel" not in str(self.backend.pre_tokenizer):
            return [token.replace(_SENTENCEPIECE_SPACE, " ") for token in self.vocabulary.tokens]
        decoder = tokenizers.decoders.ByteLevel()
        return [decoder.decode([token]) for token in self.vocabulary.tokens]

    @functools.cached_property
    def continuations(self) -> np.ndarray:
        continues = np.array([not _separates_words(text[:1]) for text in self.piece_texts])
        continues[list(self.special_ids)] = False
        return continues

    def word_starts(self, ids: Sequence[int]) -> list[int]:
        starts, before = [], None
        for index, piece_id in enumerate(ids):
            text = "\ufffd" if piece_id == self.unk_id else self.piece_texts[piece_id]
            # A piece that is only a space is the first of the word after it.
            if before is None or (
                text[:1].isspace()
                if before.isspace()
                else _separates_words(before[-1:]) or _separates_words(text[:1])
            ):
                starts.append(index)
            before = text
        return starts

    def decode(self, ids: Sequence[int]) -> str:
        if "ByteLevel" in str(self.backend.pre_tokenizer):  # a character may take several pieces
            return tokenizers.decoders.ByteLevel().decode(self.convert_ids_to_tokens(ids)).strip()
        return "".join(self.piece_texts[piece_id] for piece_id in ids).strip()

    def readable(self, piece_id: int) -> str:
        text = self.piece_texts[piece_id].strip()
        return text if text and "\ufffd" not in text else self.inv_vocab[piece_id]


def _separates_words(character: str) -> bool:
    return not character or character.isspace() or words.stands_alone(character)


def make_tokenizer(vocabulary: Vocabulary, lower_case: bool) -> Tokenizer:
    if not isinstance(vocabulary, Pipeline):
        return FullTokenizer(vocabulary, lower_case)
    if vocabulary.is_moses:
        return MosesTokenizer(vocabulary.with_casing(lower_case))
    kind = LibraryTokenizer if vocabulary.is_wordpiece else SpaceKeepingTokenizer
    return kind(vocabulary.with_casing(lower_case))


class PlainWordPiece(NamedTuple):
    """The 2018 tokenizer that stands in for a model's own, where only that one will do."""

    tokenizer: FullTokenizer
    added_tokens: list[str]  # it gives other ids than the model's own for a text with one of these


def plain_wordpiece(tokenizer: Tokenizer) -> PlainWordPiece | None:
    """None if the tokenizer differs from the 2018 one in more than added tokens."""
    if isinstance(tokenizer, FullTokenizer):
        return PlainWordPiece(tokenizer, [])
    pipeline = tokenizer.vocabulary
    if not isinstance(pipeline, Pipeline) or not pipeline.is_wordpiece:
        return None
    if (added := additions_to_2018(json.loads(pipeline.definition), pipeline.roles)) is None:
        return None
    plain = FullTokenizer(Vocabulary(pipeline.tokens, pipeline.path), pipeline.lower_case)
    plain.template, plain.truncates_left = tokenizer.template, tokenizer.truncates_left
    return PlainWordPiece(plain, added)
