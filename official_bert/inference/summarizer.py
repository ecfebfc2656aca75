"""A text's most important sentences."""

from typing import Any

from official_bert.errors import BertError
from official_bert.inference.inputs import Texts, for_each
from official_bert.inference.model import Model
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network
from official_bert.tasks.summarization.data import encode_documents
from official_bert.tasks.summarization.head import SentenceScoring, summarize_all
from official_bert.tokenization.sentence_ends import sentences_of


class Summarizer(Model):
    @classmethod
    def _make_task(cls, bert: BertModel, known: Any) -> Network:
        return SentenceScoring(bert, known.max_seq_length)

    def summarize(self, text: Texts, num_sentences: int | None = None) -> Any:
        """`{"summary", "sentences", "scores"}`, or a list of them.

        The summary has at most `num_sentences`, by default as many as in training, in their order.
        """
        count = self._known.num_sentences if num_sentences is None else num_sentences
        if type(count) is not int or count < 1:
            raise BertError(f"num_sentences is {count!r}. Give a whole number above 0.")

        def answer(rows: list[tuple[str]]) -> list[dict[str, Any]]:
            sentences = sentences_of([text for (text,) in rows])
            documents = encode_documents(self.tokenizer, sentences, self.max_seq_length)
            self._note_truncation(documents.truncated)
            logits = self._predictor(documents.examples)["logits"]
            return summarize_all(documents, logits, count)

        return for_each(answer, text=text)

    __call__ = summarize
