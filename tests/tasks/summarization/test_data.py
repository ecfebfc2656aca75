"""Reading articles."""

import pytest

from official_bert import BertError
from official_bert.io.sources import write_json_lines
from official_bert.tasks.summarization.data import read_articles
from official_bert.tasks.summarization.settings import SummarizationSettings
from official_bert.tasks.summarization.task import SummarizationTask


def test_held_out_articles_are_read_back_whatever_the_flags(tmp_path):
    (path := tmp_path / "a.txt").write_text("summary@title\nÇa va. Oui.@['Bien', 'Ah']\n", "cp1252")
    columns = {"text_column": "summary", "label_column": "title"}
    flags = SummarizationSettings(**columns, encoding="cp1252", delimiter="@")
    articles = read_articles(str(path), flags)
    held_out = str(tmp_path / "held_out.jsonl")
    write_json_lines(held_out, SummarizationTask.as_rows(None, articles))
    (found,) = read_articles(held_out, flags).records
    assert (found.text, found.references[0]) == ("Ça va. Oui.", ["Bien", "Ah"])


def test_a_wrong_format_is_told_the_right_ones(tmp_path):
    (path := tmp_path / "a.story").write_text("It rained.\n\n@highlight\n\nRain\n")
    with pytest.raises(BertError, match=r"This task takes a table \(CSV"):
        read_articles(str(path), SummarizationSettings())
