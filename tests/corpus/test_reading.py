"""Every corpus format, as people save it, gives the same documents."""

import collections
import gzip
import json
import os
import textwrap

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert import BertError
from official_bert.corpus.options import Corpus
from official_bert.corpus.reading import Block, read_blocks
from official_bert.corpus.store import tokenize_block
from official_bert.tokenization import FullTokenizer
from tests.support import MINI_BERT

TOKENIZER = FullTokenizer(MINI_BERT / "vocab.txt")
# Model-written. Documents of paragraphs of sentences.
DOCUMENTS = [
    [
        ["The river rises in the north.", "Dr. Lee measured it at 3.5 km.", "It is cold."],
        ["Few boats use it.", "Why is that?"],
    ],
    [["The café opened in 1920.", "It sells bread & tea."]],
]
SENTENCES = [sum(document, []) for document in DOCUMENTS]
PARAGRAPHS = ["\n".join(map(" ".join, document)) for document in DOCUMENTS]
FORMS = {
    "sentences": "\n\n".join(map("\n".join, SENTENCES)) + "\n",
    "paragraphs": "\n\n".join(PARAGRAPHS) + "\n",
    "wikiextractor": "".join(
        f'<doc id="1" url="u" title="A &quot;B&quot;">\nA "B"\n\n{spaced}\n\n</doc>\n'
        for spaced in (text.replace("\n", "\n\n") for text in PARAGRAPHS)
    ),
    "jsonl": "".join(json.dumps({"id": 1, "text": text}) + "\n" for text in PARAGRAPHS),
}
SAVED = {
    "clean": str.encode,
    "gzip": lambda text: gzip.compress(text.encode()),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "no last newline": lambda text: text.rstrip().encode(),
    "stray space": lambda text: ("\n \n" + text.replace("\n", " \t\n") + "\n\n").encode(),
}


def documents_in(*paths, **settings):
    found = collections.defaultdict(list)
    for block in read_blocks(Corpus(tuple(map(str, paths)), **settings)):
        sentences = tokenize_block(TOKENIZER, block, "en", 125)
        ids = iter(sentences.ids.tolist())
        for document, length in zip(sentences.documents, sentences.lengths, strict=True):
            found[document].append([next(ids) for _ in range(length)])
    return list(found.values())


def encoded(documents):
    return [list(map(TOKENIZER.encode, document)) for document in documents]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "corpus"


@pytest.mark.parametrize("saved", SAVED)
@pytest.mark.parametrize("form", FORMS)
def test_formats_are_told_apart_however_they_are_saved(path, form, saved):
    path.write_bytes(SAVED[saved](FORMS[form]))
    assert documents_in(path) == encoded(SENTENCES) == documents_in(path, input_format=form)


def test_formats_mix_and_a_pipe_is_read_once(tmp_path):
    for name in ("wikiextractor", "sentences"):
        (tmp_path / name).write_text(FORMS[name])
    reader, writer = os.pipe()
    with open(writer, "w") as stream:
        stream.write(FORMS["jsonl"])
    found = documents_in(tmp_path / "sentences", f"/dev/fd/{reader}", tmp_path / "wikiextractor")
    os.close(reader)
    assert found == encoded(SENTENCES * 3)


def test_only_a_document_of_sentences_continues_into_the_next_file(path):
    path.write_text("\n".join(SENTENCES[0]))
    assert documents_in(path, path) == encoded([SENTENCES[0] * 2])
    path.write_text(PARAGRAPHS[0])
    assert documents_in(path, path) == encoded([SENTENCES[0]] * 2)


def test_lines_of_sentences_are_taken_as_they_are(path):
    lines = [*SENTENCES[0], "Yes. No."]
    path.write_text("\n".join(lines))
    assert documents_in(path) == encoded([lines])
    unpunctuated = [
        f"line {number} of a list has about as many letters as all the rest" for number in range(30)
    ]
    path.write_text("\n".join(unpunctuated))
    assert documents_in(path) == encoded([unpunctuated])


def test_wrapped_prose_is_joined_again(path):
    sentences = sum(SENTENCES, [])
    paragraph = textwrap.fill(" ".join(sentences * 3), 70)
    path.write_text("\n\n".join([paragraph] * 3))
    assert documents_in(path) == encoded([sentences * 9])


def test_a_document_a_line(path):
    path.write_text("\n".join(map(" ".join, SENTENCES)))
    assert documents_in(path, input_format="documents") == encoded(SENTENCES)


def test_wikiextractor_text_is_kept_when_there_is_no_title_line(path):
    path.write_text('<doc id="1" title="River">\nIt is cold.\nRiver\n</doc>\n')
    assert documents_in(path) == encoded([["It is cold.", "River"]])


def test_json_fields_lists_nulls_and_half_emoji(path):
    rows = [
        {"title": "A river", "body": ["It is cold.", "So \ud83d."]},
        {"title": None, "body": "Tea"},
    ]
    path.write_text("\n\n\ufeff".join(map(json.dumps, rows)))
    expected = encoded([["A river", "It is cold.", "So ."], ["Tea"]])
    assert documents_in(path, text_fields=("title", "body")) == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b'{"text": "a"}\n\n{"text": "b', "line 3: not valid JSON"),
        (b'{"text": "a"}\n[1]', "line 2: expected a JSON object"),
        (b'{"text": "a"}\n' + b"[" * 100_000, "line 2: not valid JSON"),
        (b'heading\n{"text": "a"}\n{"text": "b"}', "line 1: not valid JSON"),
        (b'{"body": "a"}', r"line 1: there is no field 'text', only \['body'\].*--text_column"),
        (b'{"text": 7}', "line 1: the field 'text' is neither"),
        (b'["a", "b"]', "one JSON value"),
        (b'{\n  "text": "a"\n}', "one JSON value"),
        (gzip.compress(b"some text\n" * 99)[:-9], "gzip data is cut short"),
    ],
    ids=range(9),
)
def test_faults_name_the_file_and_line(path, content, message):
    path.write_bytes(content)
    with pytest.raises(BertError, match=f"corpus.*{message}"):
        documents_in(path)


FRAME = pd.DataFrame({"id": [7, 8, 9], "body": [PARAGRAPHS[0], None, PARAGRAPHS[1]]})
TABLES = {
    "a.csv": lambda path: FRAME.to_csv(path, index=False),
    "a.csv.gz": lambda path: FRAME.to_csv(path, sep=";"),
    "a.tsv": lambda path: FRAME.to_csv(path, sep="\t", index=False, encoding="utf-16"),
    "a.xlsx": FRAME.to_excel,
    "a.json": lambda path: FRAME.to_json(path, orient="records", indent=2),
    "part-0": FRAME.to_parquet,
    "lists.parquet": pd.DataFrame({"text": SENTENCES}).to_parquet,
}


@pytest.mark.parametrize("name", TABLES)
def test_each_row_of_a_table_is_a_document(tmp_path, name):
    TABLES[name](path := tmp_path / name)
    assert documents_in(path, path) == encoded(SENTENCES * 2)


@pytest.mark.parametrize(
    "hint",
    [
        {"input_format": "table"},
        {"delimiter": "|"},
        {"text_fields": ("Body",), "fields_given": True},
    ],
)
def test_a_flag_shows_that_a_file_of_any_name_is_a_table(path, hint):
    FRAME.to_csv(path, sep="|", index=False)
    assert documents_in(path, **hint) == encoded(SENTENCES)


def test_a_table_s_columns_are_named_unless_they_are_obvious(tmp_path):
    (path := tmp_path / "reviews.csv").write_text("id,remark,title\n1,It is cold.,A river\n")
    with pytest.raises(BertError, match="'id', 'remark', 'title'.*--text_column"):
        documents_in(path)
    named = {"text_fields": ("title", "remark"), "fields_given": True}
    assert documents_in(path, **named) == encoded([["A river", "It is cold."]])
    assert len(documents_in(path, input_format="documents")) == 2


FRAGMENTS = [
    "The",
    "unbelievably",
    "Dr.",
    "e.g.",
    "3.5",
    *".!?\"'()[]…。！“”«»—",
    *"  \t\u2028é中İ",
]


@given(
    st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=2), max_size=60).map("".join),
    st.sampled_from(["en", "de", "zh", "el", "no such language"]),
    st.integers(2, 12),
)
def test_splitting_keeps_every_token_and_fits_the_length(text, language, longest):
    block = Block([(0, True, text)], 1)
    sentences = tokenize_block(TOKENIZER, block, language, longest)
    assert sentences.ids.tolist() == TOKENIZER.encode(text)
    assert all(0 < length <= longest for length in sentences.lengths)
