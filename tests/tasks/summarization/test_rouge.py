import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from official_bert.tasks.summarization import rouge

WORDS = st.sampled_from(["Cats", "cat", "was", "running,", "runs", "it's", "3.5", "a_b"])
TEXTS = st.lists(st.lists(WORDS, min_size=1, max_size=6).map(" ".join), min_size=1, max_size=4)


def test_a_worked_example():
    scores = rouge.rouge(["The cats sat down."], ["the cat ran down"])
    assert scores == pytest.approx({"rouge1": 3 / 4, "rouge2": 1 / 3, "rougeL": 3 / 4})


@given(TEXTS, TEXTS)
def test_english_scores_as_with_the_standard_tokenizer(summary, reference):
    standard = RougeScorer(["rouge1", "rouge2", "rougeLsum"], use_stemmer=True)
    expected = standard.score("\n".join(reference), "\n".join(summary)).values()
    assert list(rouge.rouge(summary, reference).values()) == [each.fmeasure for each in expected]


def test_other_scripts_count():
    assert rouge.rouge(["Кошка спит"], ["кошка ест"])["rouge1"] == 0.5
    assert rouge.rouge(["猫在睡觉"], ["猫在吃饭"])["rouge1"] == 0.5


@given(TEXTS, TEXTS)
def test_an_oracle_of_one_sentence_is_the_best_one(sentences, reference):
    def value(chosen):
        scores = rouge.rouge(chosen, reference)
        return scores["rouge1"] + scores["rouge2"]

    chosen = [sentences[index] for index in rouge.oracle(sentences, reference, 1)]
    assert value(chosen) == pytest.approx(max(value([each]) for each in sentences))


def test_the_oracle_stops_when_nothing_helps():
    sentences = ["a b c", "x y z", "a b", "d e f"]
    assert rouge.oracle(sentences, ["a b c", "d e f"], 3) == [0, 3]
    assert rouge.oracle(sentences, ["q"], 3) == []
