import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert import BertError
from official_bert.batching.passages import make_windows, passage_of_words
from official_bert.io.sources import Dataset
from official_bert.tasks.tagging import conll
from official_bert.tasks.tagging.labels import find_labels, in_model_spelling
from official_bert.tasks.tagging.windows import training_examples
from tests.samples import MINI
from tests.support import DATA, needs_shared

CLEAN = 'Zoë I-PER\nsaid O\n" O\n\n# O\nNew I-LOC\nYork I-LOC\n'
EXPECTED = [
    (["Zoë", "said", '"'], ["B-PER", "O", "O"]),
    (["#", "New", "York"], ["O", "B-LOC", "I-LOC"]),
]
CONLLU = """# newdoc id = one
# text = Don't go
1-2	Don't	_	_	_	_	_	_	_	_
1	Do	do	AUX	VB	_	3	aux	_	_
2	n't	not	PART	RB	_	3	advmod	_	_
2.1	you	you	PRON	PRP	_	_	_	_	_
3	go	go	VERB	VB	_	0	root	_	_

# newdoc id = two
1	10 000	10 000	NUM	CD	_	0	root	_	_
"""
TOKENIZER = MINI.tokenizer()


def read(tmp_path, content, **options):
    path = tmp_path / "data.txt"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return conll.read_conll(str(path), **options)


def dataset(file):
    return Dataset(file.sentences, file.path)


def labels_of(file):
    return find_labels(dataset(file), str(file.tag_index + 1))


def tagged(file):
    return [(s.words, s.tags) for s in in_model_spelling(dataset(file), labels_of(file)).records]


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("cp1252"),
        CLEAN.replace(" ", "\t").replace("\n\n", "\n\t\n \n"),
        CLEAN.replace(" ", "\t").replace('"', '""""'),
        CLEAN.replace(" ", "   ").replace("\n", " \n"),
        CLEAN.replace(" ", " NN I-NP "),
        re.sub(r"(.+) (.+)", r'"\1"\t"\2"', CLEAN.replace('"', '""')).replace("\n\n", '\n""\t""\n'),
        "-DOCSTART- -X- -X- O\n\n" + CLEAN,
        "# id 17 domain=en\n" + CLEAN,
        "word ner_tag\n" + CLEAN,
        CLEAN.replace("I-PER", "S-PER").replace("New I", "New B").replace("York I", "York E"),
        CLEAN.replace("I-", ""),
        CLEAN.replace("said O", "said o").replace("York I-LOC", "York i-loc"),
        '1 Zoë B-PER\n2 said O\n3 " O\n\n1 # O\n2 New B-LOC\n3 York I-LOC\n',
    ],
    ids=lambda _: "",
)
def test_files_as_people_save_them(tmp_path, content):
    assert tagged(read(tmp_path, content)) == EXPECTED


def test_conllu_skips_shared_and_empty_words(tmp_path):
    file = read(tmp_path, CONLLU)
    assert tagged(file) == [(["Do", "n't", "go"], ["AUX", "PART", "VERB"]), (["10 000"], ["NUM"])]
    assert [sentence.document for sentence in file.sentences] == [1, 2]
    assert read(tmp_path, CONLLU, label_column="XPOS").sentences[0].tags == ["VB", "RB", "VB"]


def test_predictions_keep_every_line(tmp_path):
    file = read(tmp_path, CONLLU, tagged=False)
    written = "\n".join(file.with_tags([["AUX", "PART", "X"], ["NUM"]])) + "\n"
    assert written == CONLLU.replace("VERB", "X")
    file = read(tmp_path, "-DOCSTART-\n\na\nb\n", tagged=False)
    assert list(file.with_tags([["B-X", "O"]])) == ["-DOCSTART- O", "", "a B-X", "b O"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n \n", {}, "has no words"),
        (CLEAN.replace("said O", "said"), {}, "line 2: 1 columns, where most lines have 2"),
        (CLEAN.replace("York", "York City"), {}, "line 7: 3 columns"),
        (CLEAN.replace("said O", "said 0"), {}, "line 2: the tag '0' is not like the others"),
        ("\tO\n\tB-X\n", {}, "column 1 has no words"),
        ("a\nb\n", {}, "line 1: the word has no tag"),
        ("a O\nb O\n", {}, "has 1 different tags"),
        (CLEAN, {"label_column": "xpos"}, "Give --label_column from 1 to 2"),
        (CONLLU.replace("PART", "_"), {}, 'line 5: "n\'t" has no tag'),
    ],
)
def test_faults_are_named(tmp_path, content, options, message):
    with pytest.raises(BertError, match=f"data.txt.*{message}"):
        tagged(read(tmp_path, content, **options))


def test_a_kind_that_the_model_lacks_is_refused(tmp_path):
    with pytest.raises(BertError, match="line 6: the tag 'I-LOC' is not among the model's"):
        in_model_spelling(dataset(read(tmp_path, CLEAN)), ["O", "B-PER", "I-PER"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (CLEAN, True),
        (CONLLU, True),
        ("Zoë\nsaid\n\nNew\nYork\n", True),
        ("Zoë lives here\nBob lives there\n", False),
        ("Zoë lives in New York.\n\nSo does Bob.\n", False),
        ("张三住在北京。\n李四住在上海。\n", False),
    ],
)
def test_conll_is_told_from_running_text(text, expected):
    assert conll.looks_like_conll(text.splitlines(), ["O", "I-PER"]) == expected


@given(
    st.lists(
        st.lists(st.sampled_from(["the", "U.S.", "\u200b", "zqxjkvzq"]), min_size=1), min_size=1
    ),
    st.integers(3, 20),
)
def test_each_word_is_taught_once_at_its_first_piece(sentences, length):
    passages = [passage_of_words(TOKENIZER, words) for words in sentences]
    windows = make_windows(TOKENIZER, passages, length)
    words = [word for sentence in sentences for word in sentence]
    firsts = [(TOKENIZER.encode(word) or [TOKENIZER.vocab["[UNK]"]])[0] for word in words]
    assert windows.examples.token_ids[windows.word_tokens].tolist() == firsts
    assert windows.examples.lengths.max() <= length
    tags, labels = ["B-X"] * len(words), ["O", "B-X", "I-X"]
    targets = training_examples(TOKENIZER, windows, tags, labels, length).targets["tags"]
    assert np.sum(targets == 1) == len(words)
    assert np.sum(targets == 2) == 3 * words.count("U.S.")


def test_a_word_is_read_in_the_window_with_most_context():
    passage = passage_of_words(TOKENIZER, ["the"] * 100)
    windows = make_windows(TOKENIZER, [passage], 22)
    positions = windows.examples.positions()[windows.word_tokens]
    assert set(positions[5:-5]) == set(range(6, 16))


@needs_shared
@pytest.mark.parametrize(
    ("name", "sentences", "tags"),
    [
        ("conll2003/eng.testb", 3453, 9),
        ("wnut17/wnut17train.conll", 3394, 13),
        ("wnut17/emerging.dev.conll", 1009, 13),
        ("wnut17/emerging.test.annotated", 1287, 13),
        ("ud_ewt/en_ewt-ud-dev.conllu", 2001, 17),
    ],
)
def test_public_files(name, sentences, tags):
    file = conll.read_conll(str(DATA / name))
    assert (len(tagged(file)), len(labels_of(file))) == (sentences, tags)
    assert conll.looks_like_conll(file.lines[:500], [])
