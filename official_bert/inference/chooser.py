"""The likeliest of a question's choices."""

import dataclasses
from collections.abc import Iterable
from typing import Any

from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError
from official_bert.inference.inputs import Texts, for_each
from official_bert.inference.model import Model
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.scoring.choices import answer
from official_bert.tasks.multiple_choice.data import MAX_CHOICES, Question, encode_questions
from official_bert.tasks.multiple_choice.head import MultipleChoice


def _checked(choices: Any) -> list[str]:
    listed = list(choices) if isinstance(choices, Iterable) and not isinstance(choices, str) else []
    if not 2 <= len(listed) <= MAX_CHOICES or not all(isinstance(each, str) for each in listed):
        raise BertError(
            f"Give each context a list of 2 to {MAX_CHOICES} strings, not {repr(choices)[:40]}."
        )
    return listed


class Chooser(Model):
    @classmethod
    def _completed(cls, source: ModelSource) -> Metadata:
        return dataclasses.replace(super()._completed(source), text_pair=True)

    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Network:
        return MultipleChoice(bert, known.max_seq_length)

    def choose(self, context: Texts, choices: Iterable[str] | Iterable[Iterable[str]]) -> Any:
        """`{"label": the likeliest choice's index, "choice": its text, "probabilities": [...]}`.

        A list of contexts takes a list of choices for each, and gives a list of answers.
        """
        contexts = for_each(lambda rows: [text for (text,) in rows], context=context)
        if isinstance(contexts, str):
            return self.choose([contexts], [_checked(choices)])[0]
        lists = [_checked(own) for own in (choices if isinstance(choices, Iterable) else [choices])]
        if len(lists) != len(contexts):
            raise BertError(
                f"There are {len(contexts)} contexts but {len(lists)} lists of choices."
            )
        if not lists:
            return []
        questions = list(map(Question, contexts, lists))
        examples, truncated = encode_questions(self.tokenizer, questions, self.max_seq_length)
        self._note_truncation(truncated)
        return list(map(answer, lists, self._predictor(examples)["logits"]))

    __call__ = choose
