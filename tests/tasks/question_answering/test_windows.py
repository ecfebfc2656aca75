"""Answers as pieces of a window."""

import numpy as np

from official_bert.tasks.question_answering.data import Question
from official_bert.tasks.question_answering.decoding import WindowLogits, decode
from official_bert.tasks.question_answering.settings import QuestionAnsweringSettings
from official_bert.tasks.question_answering.windows import make_windows
from tests.samples import MINI


def test_an_answer_in_text_without_spaces_is_not_widened():
    asked = Question("q", "what", "中文字中文字", ("字中",), (2, 4))
    targets = make_windows(MINI.tokenizer(), [asked], QuestionAnsweringSettings()).examples.targets
    assert (targets["start_positions"][0], targets["end_positions"][0]) == (5, 6)


def test_a_piece_of_white_space_is_never_an_answer_nor_its_edge():
    # [CLS], then "a", a piece of white space and "b", then [SEP].
    logits = np.float32([0, 1, 9, 2, 0])
    window = WindowLogits(logits, logits, 0, 3, len(logits) - 4)
    decoded = decode("a  b", [0, 2, 3], [1, 2, 4], [window], QuestionAnsweringSettings())
    assert [(each.text, each.start) for each in decoded.n_best] == [("b", 3), ("a", 0), ("a  b", 0)]
