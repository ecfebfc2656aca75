"""How sentences are laid out for the model, and how a summary is chosen from them."""

import numpy as np
import tensorflow as tf
from hypothesis import given
from hypothesis import strategies as st

from official_bert.tasks.summarization.data import encode_documents
from official_bert.tasks.summarization.head import choose_in_graph
from official_bert.tasks.summarization.selection import summarize
from tests.samples import MINI


def test_sentences_have_their_own_cls_and_alternate_segments():
    tokenizer = MINI.tokenizer()
    documents = encode_documents(tokenizer, [["the the", "a", "of of of", "in"], []], 11)
    tokens = " ".join(tokenizer.convert_ids_to_tokens(documents.examples.token_ids.tolist()))
    assert tokens == "[CLS] the the [SEP] [CLS] a [SEP] [CLS] of of [SEP] [CLS] [SEP]"
    assert documents.examples.segment_ids.tolist() == [0] * 4 + [1] * 3 + [0] * 6
    assert (documents.candidates, documents.truncated) == ([["the the", "a", "of of of"], []], 1)
    tags = documents.labelled([[1], []], 11).targets["tags"]
    assert tags.tolist() == [[0, -1, -1, -1, 1, -1, -1, 0, -1, -1, -1], [-1] * 11]


@given(
    st.lists(st.lists(st.sampled_from(["a", "A,", "b", "中"]), min_size=1, max_size=5), max_size=7),
    st.randoms(),
)
def test_trigram_blocking(sentences, draw):
    scores = draw.sample(range(len(sentences)), len(sentences))
    seen, expected = set(), []
    for index in sorted(range(len(sentences)), key=lambda i: -scores[i]):
        words = [word[0].lower() for word in sentences[index]]
        trigrams = set(zip(words, words[1:], words[2:], strict=False))
        if len(expected) < 3 and not trigrams & seen:
            seen, expected = seen | trigrams, [*expected, index]
    texts = list(map(" ".join, sentences))
    chosen = summarize(texts, np.float32(scores), 3)["sentences"]
    assert chosen == [texts[index] for index in sorted(expected)]
    served = choose_in_graph(tf.constant(texts, tf.string), np.float32(scores), 3)
    assert np.flatnonzero(served).tolist() == sorted(expected)
