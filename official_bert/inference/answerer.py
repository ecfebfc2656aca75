"""An answer to a question, as a slice of a context of any length."""

import dataclasses
from typing import Any

from official_bert.checkpoints.metadata import ANSWERING_SETTINGS, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.inference.inputs import Texts, for_each
from official_bert.inference.model import Model
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.tasks.question_answering.data import Question, WindowOptions, make_windows
from official_bert.tasks.question_answering.decoding import DecodingOptions, decode_answers
from official_bert.tasks.question_answering.head import SpanExtraction


class Answerer(Model):
    @classmethod
    def _completed(cls, source: ModelSource) -> Metadata:
        known, cutting, decoding = source.metadata, WindowOptions(), DecodingOptions()
        positions = source.require_config().max_position_embeddings
        settings: dict[str, Any] = {
            **dataclasses.asdict(cutting),
            "max_seq_length": min(cutting.max_seq_length, positions),
            "max_answer_length": decoding.max_answer_length,
            "version_2_with_negative": decoding.allow_no_answer,
            "null_score_diff_threshold": decoding.null_threshold,
        }
        settings |= {n: v for n in ANSWERING_SETTINGS if (v := getattr(known, n)) is not None}
        tokenizer, length = source.tokenizer(), settings["max_seq_length"]
        if settings["max_query_length"] >= (room := length - tokenizer.special_count(is_pair=True)):
            settings["max_query_length"] = max(room // 2, 0)
        WindowOptions(length, settings["doc_stride"], settings["max_query_length"]).check(tokenizer)
        return dataclasses.replace(known, text_pair=True, **settings)

    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Network:
        return SpanExtraction(bert, known.max_seq_length)

    def answer(self, question: Texts, context: Texts) -> Any:
        """`{"answer", "start", "end", "score"}`, or a list of them.

        The answer is `context[start:end]`, and empty if there is none. The score is the sum of its
        start and end logits.
        """
        known: Any = self._known
        cutting = WindowOptions(known.max_seq_length, known.doc_stride, known.max_query_length)
        decoding = DecodingOptions(
            max_answer_length=known.max_answer_length,
            allow_no_answer=known.version_2_with_negative,
            null_threshold=known.null_score_diff_threshold,
        )

        def answer_all(rows: list[tuple[str, str]]) -> list[dict[str, Any]]:
            questions = [Question(str(index), *row) for index, row in enumerate(rows)]
            windows = make_windows(self.tokenizer, questions, cutting)
            decoded = decode_answers(
                questions, windows, self._predictor(windows.examples), decoding
            )
            return [
                {"answer": best.text, "start": best.start, "end": best.end, "score": best.score}
                for best in (each.answer for each in decoded.values())
            ]

        return for_each(answer_all, question=question, context=context)

    __call__ = answer
