"""The entities of a text, or a tag for each of its words."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError
from official_bert.inference.inputs import Texts, for_each
from official_bert.inference.model import Model
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.tasks.tag_decoding import TagDecoder
from official_bert.tasks.tagging import head as tagging
from official_bert.tasks.tagging.conll import Sentence

# As in run_tagger.py. Most taggers have seen only sentences, and do worse at later positions.
_USUAL_LENGTH = 128


class Tagger(Model):
    @classmethod
    def _completed(cls, source: ModelSource) -> Metadata:
        length = min(_USUAL_LENGTH, source.require_config().max_position_embeddings)
        known = source.metadata
        return dataclasses.replace(known, max_seq_length=known.max_seq_length or length)

    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Network:
        return tagging.make_task(bert, known)

    @functools.cached_property
    def _decoder(self) -> TagDecoder:
        return TagDecoder(self.tokenizer, self.labels or [], self.max_seq_length, self._predictor)

    def tag(self, text: Texts) -> Any:
        """For a text of any length, a list of `{"text", "label", "start", "end", "score"}`.

        Each is an entity, `text[start:end]`, or a word if the model tags parts of speech. The score
        is the mean probability of its words' tags. A list of texts gives a list of such lists.
        """
        return for_each(lambda rows: self._decoder.find([text for (text,) in rows]), text=text)

    __call__ = tag

    def tag_words(self, words: Sequence[str]) -> list[str]:
        """One tag for each word of a text that is already split. Entities are in IOB2."""
        if not isinstance(words, list | tuple) or not all(isinstance(w, str) for w in words):
            raise BertError("words must be a list of strings. For raw text, call tag().")
        (rated,) = self._decoder.rate([Sentence(list(words), [], [], 0)], document_context=False)
        return self._decoder.best_tags(rated)
