"""Makes errors in clean sentences, of the kinds that learners and quick typists make.

Slips of spelling, case and punctuation suit any language with an alphabet. The confused words and
endings are English. Errors that the user's own pairs have are made too, in any language.
"""

import collections
import random
from collections.abc import Iterable, Sequence

from official_bert.tasks.correction import edits
from official_bert.tasks.correction.edits import Lexicon, Words

_CLEAN_SHARE = 0.3  # of the sentences, so that the model also learns to change nothing
# A word may become another of its group, or be left out where the group has a dash.
_CONFUSED = (
    *("a an the - -", "in on at to of for with by from about into - - -", "is are be was - -"),
    *("was were is", "has have had -", "do does did", "this these that", "that those which -"),
    *("who which that", "it they -", "its it their", "their there they", "then than", "too to"),
    *("your you", "many much", "fewer less", "other another others", "will would can -"),
    *("could can", "person people", "child children", "man men", "woman women", "life live lives"),
    *("good well", "and but -", "as like -", "them it"),
)
_ENDINGS = (
    *(("s", ""), ("s", ""), ("", "s"), ("es", ""), ("ies", "y"), ("y", "ies"), ("ly", "")),
    *(("ed", ""), ("d", ""), ("ed", "ing"), ("ed", "s"), ("", "ed"), ("e", "ed"), ("ied", "y")),
    *(("ing", ""), ("ing", "e"), ("ing", "ed"), ("", "ing"), ("e", "ing")),
)
_ADDED = ("the", "the", "the", "a", "to", "of", "in", "is", "be", "that", "it", ",", ",")
_ALIKE = ("aeiouy", "aei", "csk", "sz", "mn", "td", "bp", "vf", "gj", "lr")


def _confusions() -> dict[str, list[Words]]:
    found: dict[str, list[Words]] = collections.defaultdict(list)
    for group in map(str.split, _CONFUSED):
        for word in set(group) - {"-"}:
            found[word] += [[other] * (other != "-") for other in group if other != word]
    return dict(found)


class ErrorMaker:
    def __init__(self, lexicon: Lexicon, pairs: Iterable[tuple[Words, Words]], rate: float) -> None:
        """`pairs` are real sentences with their corrections."""
        self._lexicon, self._rate, self._confused = lexicon, rate, _confusions()
        self._seen: dict[str, list[Words]] = collections.defaultdict(list)
        for wrong, right in pairs:
            for first, stop, typed in edits.differences(right, wrong):
                if stop - first == 1 and len(typed) <= 2:
                    self._seen[right[first]].append(typed)

    def _misspelled(self, word: str, draw: random.Random) -> str:
        at, kind = draw.randrange(1, len(word)), draw.random()
        if doubled := [i for i in range(1, len(word)) if word[i] == word[i - 1] and kind < 0.5]:
            at, kind = draw.choice(doubled), 0
        start, letter, rest = word[:at], word[at], word[at + 1 :]
        if kind < 0.3:
            return start + rest
        if kind < 0.45:
            return start + rest[:1] + letter + rest[1:]
        if kind < 0.6:
            return start + letter + draw.choice(letter * 2 + "e" + word.lower()) + rest
        alike = "".join(group for group in _ALIKE if letter in group) or word.lower()
        return start + draw.choice(alike) + rest

    def _options(self, word: str, is_first: bool, draw: random.Random) -> list[tuple[float, Words]]:
        """What may be typed in place of the word, and how likely each is."""
        options: list[tuple[float, Words]] = [(0.12, [draw.choice(_ADDED), word])] * (not is_first)
        if word in self._seen:
            options.append((min(0.3 * len(self._seen[word]), 0.8), draw.choice(self._seen[word])))
        if word in self._confused:
            options.append((1.0, draw.choice(self._confused[word])))
        if word in ",.":
            options += [(2.5, [])] if word == "," else [(0.4, []), (0.1, [","])]
        if not word.isalpha():
            return options
        if word[0].isupper():
            options.append((1.0 if is_first or len(word) == 1 else 0.25, [word.lower()]))
            if not is_first:  # a name is no misspelling, and has no other forms
                return options
        else:
            options.append((0.05, [word.capitalize()]))
        if len(word) > 3:
            typed = self._misspelled(word, draw)
            typed = (
                self._misspelled(typed, draw) if len(typed) > 6 and draw.random() < 0.25 else typed
            )
            options.append((min(len(word) / 8, 1.2), [typed]))
            forms = [word.removesuffix(a) + b for a, b in _ENDINGS if word.endswith(a)]
            if known := [form for form in forms if form in self._lexicon]:
                options.append((0.9, [draw.choice(known)]))
            halves = ([word[:at], word[at:]] for at in range(2, len(word) - 2))
            ranks = self._lexicon.ranks
            options += [(0.3, h) for h in halves if all(ranks.get(w, 1e9) < 1500 for w in h)][:1]
        return options

    def __call__(self, words: Sequence[str], draw: random.Random) -> list[str]:
        rate = 0 if draw.random() < _CLEAN_SHARE else self._rate * draw.uniform(0.3, 1.7)
        typed: list[str] = []
        for index, word in enumerate(words):
            chance, own = draw.random() / (rate or 1e-9), [word]
            for weight, option in self._options(word, not index, draw) if chance < 4 else ():
                if (chance := chance - weight) < 0:
                    own = list(option)
                    break
            typed += own
        return typed or list(words)
