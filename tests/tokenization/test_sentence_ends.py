"""Where a text's sentences end."""

import pytest

from official_bert.tokenization.sentence_ends import sentences_of


@pytest.mark.parametrize(
    "expected",
    [
        ["Dr. J. R. R. Tolkien met U.S. staff at 3 p.m. on No. 5.", "It cost $1.50."],
        ["'Why?' he said.", '"Go."', "So... what!", "Hepatitis A.", "The end"],
        ["lower case .", "with spaces ."],
        ["你好。", "再见！"],
    ],
)
def test_sentence_ends(expected):
    assert sentences_of([" ".join(expected)]) == [expected]


def test_a_line_break_ends_a_sentence_unless_it_goes_on():
    assert sentences_of(["Title\r\nIt wraps\r\nhere\n\nnext"]) == [
        ["Title", "It wraps here", "next"]
    ]
