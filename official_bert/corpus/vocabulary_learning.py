"""Counts a corpus's words, and learns a WordPiece vocabulary with TensorFlow Text's learner.

That learner gives the same vocabulary every time. The one in `tokenizers` does not.
"""

import collections
import string
from collections.abc import Collection, Mapping

from official_bert.corpus.options import Corpus
from official_bert.corpus.reading import Block, read_blocks
from official_bert.corpus.workers import Workers
from official_bert.errors import BertError, log
from official_bert.progress import Progress
from official_bert.tokenization import FullTokenizer, words
from official_bert.tokenization.vocabulary import CONTINUATION, SPECIAL_TOKENS, UNK, Vocabulary

MAX_DISTINCT_WORDS = 2_000_000
_MOST_WORDS_TO_LEARN_FROM = 300_000
_LONGEST_WORD_TO_LEARN_FROM = 50
_LEAST_USES = 2
_CANDIDATES_PER_NEW_PIECE = 3
_ALPHABET_FRACTION = 0.75  # of a new vocabulary, at most


def count_block(lower_case: bool, block: Block) -> collections.Counter[str]:
    chunks = collections.Counter(words.chunks(" ".join(text for _, _, text in block.texts)))
    counts: collections.Counter[str] = collections.Counter()
    for chunk, count in chunks.items():
        for word in words.word_texts(chunk, lower_case):
            if len(word) <= words.MAX_WORD_CHARACTERS:
                counts[word] += count
    return counts


def count_words(corpus: Corpus, lower_case: bool, num_workers: int) -> collections.Counter[str]:
    """Whenever there are more than `MAX_DISTINCT_WORDS`, the rarer half is dropped."""
    counts: collections.Counter[str] = collections.Counter()
    with Workers(num_workers, lower_case) as workers, Progress("Counting", None, "words") as bar:
        for block_counts in workers.map(count_block, read_blocks(corpus)):
            counts.update(block_counts)
            if len(counts) > MAX_DISTINCT_WORDS:
                counts = collections.Counter(dict(counts.most_common(MAX_DISTINCT_WORDS // 2)))
            bar.update(block_counts.total())
    return counts


def _alphabet(counts: Mapping[str, int], most: int, unseen: str = "") -> list[str]:
    """One-character pieces, which keep words from being [UNK]. The commonest are kept."""
    uses = collections.Counter(dict.fromkeys(unseen, 0))
    for word, count in counts.items():
        for character in word:
            uses[character] += count
    pieces: list[str] = []
    for character in sorted(uses, key=lambda c: (-uses[c], c)):
        prefixes = [""] if words.stands_alone(character) else ["", CONTINUATION]
        pieces += [prefix + character for prefix in prefixes]
    return sorted(pieces[:most], key=lambda piece: (len(piece), piece))


def _longer_pieces(counts: Mapping[str, int], wanted: int) -> list[str]:
    """Pieces of several characters, commonest first: `wanted` or more, if the words allow it.

    The learner keeps the pieces that reach a count threshold. Its own search for it starts far too
    high and may end below the size asked for, so the search is made here.
    """
    from tensorflow_text.tools.wordpiece_vocab import wordpiece_tokenizer_learner_lib as learner

    usable = [item for item in counts.items() if 1 < len(item[0]) <= _LONGEST_WORD_TO_LEARN_FROM]
    usable = sorted(usable, key=lambda item: (-item[1], item[0]))[:_MOST_WORDS_TO_LEARN_FROM]
    if not usable:
        return []
    settings = learner.Params(
        upper_thresh=None,
        lower_thresh=None,
        num_iterations=4,
        max_input_tokens=len(usable),
        max_token_length=_LONGEST_WORD_TO_LEARN_FROM,
        max_unique_chars=None,
        vocab_size=wanted,
        slack_ratio=0,
        include_joiner_token=True,
        joiner=CONTINUATION,
        reserved_tokens=[],
    )
    # Thresholds that give enough pieces (`low`) and too few (`high`).
    low, high, best = _LEAST_USES - 1, sum(count for _, count in usable) + 1, list[str]()
    threshold = max(_LEAST_USES, usable[min(wanted, len(usable) - 1)][1])
    with Progress("Learning pieces", None, "rounds") as progress:
        while low < threshold < high:
            learned = learner.learn_with_thresh(usable, threshold, settings)
            pieces = [piece for piece in learned if len(piece.removeprefix(CONTINUATION)) > 1]
            progress.set_postfix_str(f"{len(pieces):,} pieces", refresh=False)
            progress.update()
            if len(pieces) >= wanted or len(best) < wanted:
                best = pieces
            if wanted <= len(pieces) <= 1.05 * wanted:
                break
            low, high = (threshold, high) if len(pieces) >= wanted else (low, threshold)
            # The number of pieces falls about as the root of the count.
            guess = round(threshold * (len(pieces) / (1.02 * wanted)) ** 1.6)
            threshold = min(max(guess, low + 1), high - 1)
    return best


def learn_vocabulary(counts: Mapping[str, int], size: int, lower_case: bool) -> Vocabulary:
    """The special tokens, the characters, then longer pieces; `size` in all, or fewer."""
    # A task's text may have a question mark or a digit even if the corpus has none.
    letters = string.ascii_lowercase if lower_case else string.ascii_letters
    unseen = letters + string.digits + string.punctuation
    tokens = [*SPECIAL_TOKENS, *_alphabet(counts, int(size * _ALPHABET_FRACTION), unseen)]
    tokens += _longer_pieces(counts, size - len(tokens))
    if len(tokens) < size:
        log.warning(f"The corpus gives only {len(tokens):,} entries, not {size:,}.")
    return Vocabulary(tuple(tokens[:size]))


def extend_vocabulary(base: FullTokenizer, counts: Mapping[str, int], added: int) -> Vocabulary:
    """`base`'s entries with their ids unchanged, then the `added` pieces that save most tokens."""
    costs = {word: _cost(word, base.tokenize(word)) for word in counts}
    costly = {word: counts[word] for word, cost in costs.items() if cost > 1}
    # Whole words too: the learner prefers pieces that many words share, which `base` mostly has.
    common = sorted(costly, key=lambda word: (-costly[word], word))[:added]
    learned = _longer_pieces(costly, added * _CANDIDATES_PER_NEW_PIECE)
    candidates = {*_alphabet(costly, added), *common, *learned} - base.vocab.keys()
    # A piece saves less once those it works with are gone, so the list is halved and tried again.
    ranked = _by_savings(base, candidates, costly, costs)
    while len(ranked) > added:
        ranked = _by_savings(base, ranked[: max(added, len(ranked) // 2)], costly, costs)
    if not ranked:
        raise BertError(
            f"{base.vocabulary.path} already fits this corpus: no new piece would be used twice. "
            "Use it as it is, or give more text."
        )
    if len(ranked) < added:
        log.warning(f"Only {len(ranked):,} new pieces are useful in this corpus, not {added:,}.")
    return Vocabulary((*base.vocabulary.tokens, *ranked))


def _cost(word: str, pieces: list[str]) -> int:
    """An unknown word is lost altogether, which is worse than spelling it out."""
    return len(word) + 1 if pieces == [UNK] else len(pieces)


def _by_savings(
    base: FullTokenizer,
    candidates: Collection[str],
    counts: Mapping[str, int],
    costs: Mapping[str, int],
) -> list[str]:
    """The useful candidates, best first. A word's new pieces split its saving."""
    trial = FullTokenizer(Vocabulary((*base.vocabulary.tokens, *candidates)), base.do_lower_case)
    savings: dict[str, float] = collections.defaultdict(float)
    uses: collections.Counter[str] = collections.Counter()
    for word, count in counts.items():
        pieces = trial.tokenize(word)
        new = [piece for piece in pieces if piece not in base.vocab]
        for piece in new:
            savings[piece] += count * (costs[word] - _cost(word, pieces)) / len(new)
            uses[piece] += count
    useful = [piece for piece in savings if savings[piece] > 0 and uses[piece] >= _LEAST_USES]
    return sorted(useful, key=lambda piece: (-savings[piece], piece))


def describe_fit(tokenizer: FullTokenizer, counts: Mapping[str, int]) -> str:
    pieces = unknown = 0
    for word, count in counts.items():
        tokens = tokenizer.tokenize(word)
        pieces += count * len(tokens)
        unknown += count * (tokens == [UNK])
    total = sum(counts.values())
    return (
        f"{len(tokenizer.vocabulary):,} entries, {pieces / total:.3f} pieces a word, "
        f"{unknown / total:.3%} of words {UNK}"
    )
