"""Counts the words of a corpus, as the tokenizer sees them, in bounded memory."""

import collections

from official_bert.corpus.options import Corpus
from official_bert.corpus.reading import Block, read_blocks
from official_bert.corpus.workers import Workers
from official_bert.errors import BertError
from official_bert.progress import Progress
from official_bert.tokenization import words
from official_bert.tokenization.wordpiece import MAX_WORD_CHARACTERS

MAX_DISTINCT_WORDS = 2_000_000


def _count_block(lower_case: bool, block: Block) -> collections.Counter[str]:
    chunks = collections.Counter(words.chunks(" ".join(text for _, _, text in block.texts)))
    counts: collections.Counter[str] = collections.Counter()
    for chunk, count in chunks.items():
        for word in words.word_texts(chunk, lower_case):
            if len(word) <= MAX_WORD_CHARACTERS:
                counts[word] += count
    return counts


def count_words(corpus: Corpus, lower_case: bool, num_workers: int) -> collections.Counter[str]:
    """Whenever there are more than `MAX_DISTINCT_WORDS`, the rarer half is dropped."""
    counts: collections.Counter[str] = collections.Counter()
    with Workers(num_workers, lower_case) as workers, Progress("Counting", None, "words") as bar:
        for block_counts in workers.map(_count_block, read_blocks(corpus)):
            counts.update(block_counts)
            if len(counts) > MAX_DISTINCT_WORDS:
                counts = collections.Counter(dict(counts.most_common(MAX_DISTINCT_WORDS // 2)))
            bar.advance(block_counts.total())
    if not counts:
        raise BertError(f"{corpus} holds no text. Check --input_file.")
    return counts
