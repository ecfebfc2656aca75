import pytest

from official_bert.errors import first_few


@pytest.mark.parametrize(
    ("names", "expected"),
    [("", ""), ("ab", "a, b"), ("abc", "a, b and 1 more"), ("a" * 1002, "a, a and 1,000 more")],
    ids=["none", "all", "one over", "many over"],
)
def test_a_long_list_is_cut_and_the_rest_counted(names, expected):
    assert first_few(list(names), most=2) == expected
