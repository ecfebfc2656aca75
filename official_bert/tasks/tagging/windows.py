"""Tagged sentences as passages, and their tags as targets."""

import dataclasses
import itertools
from collections.abc import Iterable, Sequence

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.passages import (
    Passage,
    PassageWindows,
    passage_of_text,
    passage_of_words,
)
from official_bert.tasks.tagging import entities
from official_bert.tasks.tagging.conll import Sentence
from official_bert.tokenization import Tokenizer


def _passage(tokenizer: Tokenizer, sentences: Iterable[Sentence]) -> Passage:
    joined = Passage([], [])
    for sentence in sentences:
        if sentence.text is None:
            ids, firsts = passage_of_words(tokenizer, sentence.words)
        else:
            ids, firsts = passage_of_text(tokenizer, sentence.text)[0]
        joined.first_pieces.extend(len(joined.ids) + first for first in firsts)
        joined.ids.extend(ids)
    return joined


def passages_of(
    tokenizer: Tokenizer, sentences: Sequence[Sentence], document_context: bool
) -> list[Passage]:
    groups: Iterable[Iterable[Sentence]] = ([sentence] for sentence in sentences)
    if document_context:
        groups = (own for _, own in itertools.groupby(sentences, lambda each: each.document))
    return [_passage(tokenizer, group) for group in groups]


def training_examples(
    tokenizer: Tokenizer,
    windows: PassageWindows,
    tags: Iterable[str],
    labels: Sequence[str],
    max_seq_length: int,
) -> Examples:
    """`tags` has one for each word, and goes to the word's first piece.

    In raw text "U.S." is four words, so the pieces that would start a word there get a target too.
    """
    ids = {label: index for index, label in enumerate(labels)}
    continued = np.arange(len(labels))
    if entities.marks_entities(labels):
        continued = np.array([ids[f"I{tag[1:]}" if tag[0] == "B" else tag] for tag in labels])
    word_tags = np.array([ids[tag] for tag in tags])
    sizes = np.diff(windows.first_pieces, append=len(windows.piece_tokens))
    piece_tags = np.repeat(continued[word_tags], sizes)
    piece_tags[windows.first_pieces] = word_tags
    examples = windows.examples
    starts = tokenizer.word_starts(examples.token_ids[windows.piece_tokens].tolist())
    labelled = np.union1d(starts, windows.first_pieces).astype(np.int64)
    tokens = windows.piece_tokens[labelled]
    targets = examples.token_targets(tokens, piece_tags[labelled], max_seq_length)
    return dataclasses.replace(examples, targets={"tags": targets})
