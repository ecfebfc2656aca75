"""Splits a block of text into tokenized sentences, each short enough for a record."""

import array
import dataclasses
from collections.abc import Iterator

import numpy as np
import sentencex

from official_bert.corpus.reading import Block
from official_bert.tokenization import Tokenizer

# An over-long sentence is split into chunks of a quarter record, so that they can form pairs.
_CHUNKS_PER_RECORD = 4


@dataclasses.dataclass(frozen=True)
class TokenizedBlock:
    ids: np.ndarray  # [tokens]
    lengths: np.ndarray  # [sentences]
    documents: np.ndarray  # [sentences]: the number of each one's document
    over_long: int  # how many lines or sentences were split to fit
    file_number: int


def _encode(tokenizer: Tokenizer, sentence: str) -> list[int]:
    """Sentences are concatenated later, so each is tokenized as if a space came before it."""
    sentence = sentence.strip(" \t\r\n")
    return tokenizer.encode_spaced(sentence) if sentence else []


def tokenize_block(
    tokenizer: Tokenizer, block: Block, language: str, longest: int
) -> TokenizedBlock:
    ids, lengths, documents, over_long = array.array("i"), [], [], 0
    for document, is_paragraph, text in block.texts:
        for sentence in sentencex.segment(language, text) if is_paragraph else (text,):
            chunks = [_encode(tokenizer, sentence)]
            if len(chunks[0]) > longest:
                over_long += 1
                chunks = list(_split_to_fit(tokenizer, sentence, language, longest))
            for chunk in filter(None, chunks):
                ids.fromlist(chunk)
                lengths.append(len(chunk))
                documents.append(document)
    arrays = np.array(ids, np.int32), np.array(lengths, np.int64), np.array(documents, np.int64)
    return TokenizedBlock(*arrays, over_long, block.file_number)


def _split_to_fit(
    tokenizer: Tokenizer, text: str, language: str, longest: int
) -> Iterator[list[int]]:
    """At the ends of sentences; failing that between words; failing that anywhere."""
    continues = tokenizer.continuations
    for sentence in sentencex.segment(language, text):
        ids = _encode(tokenizer, sentence)
        size = longest if len(ids) <= longest else max(1, longest // _CHUNKS_PER_RECORD)
        start = 0
        while len(ids) - start > size:
            ends = range(start + size, start, -1)
            end = next((end for end in ends if not continues[ids[end]]), ends[0])
            yield ids[start:end]
            start = end
        yield ids[start:]
