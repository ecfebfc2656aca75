"""Every layout of tagged text, read by the task as the script reads it."""

import json
import logging

import pandas as pd
import pyarrow
import pyarrow.parquet
import pytest

from official_bert import BertError
from official_bert.io.frames import to_table
from official_bert.tasks.tagging import entities
from official_bert.tasks.tagging.settings import TaggingSettings
from official_bert.tasks.tagging.task import TaggingTask
from tests.samples import MINI
from tests.support import FIXTURES
from tests.task_support import write_json_lines

CASES = FIXTURES / "cases"
LABELS = ["O", "B-LOC", "I-LOC", "B-PER", "I-PER"]
WORDS = [["Nora", "Velt", "left", ",", "too"], ["#", "Port", "Elm", "sank"]]
TAGS = [["B-PER", "I-PER", "O", "O", "O"], ["O", "B-LOC", "I-LOC", "O"]]
ROWS = [{"tokens": words, "ner_tags": tags} for words, tags in zip(WORDS, TAGS, strict=True)]
NUMBERED = [{**row, "ner_tags": [LABELS.index(tag) for tag in row["ner_tags"]]} for row in ROWS]
BY_WORD = pd.DataFrame(
    [(n, *pair) for n, row in enumerate(ROWS) for pair in zip(*row.values(), strict=True)],
    columns=["sentence_id", "word", "tag"],
)
CONLL = "\n".join(
    "".join(f"{word}\t{tag}\n" for word, tag in zip(*row.values(), strict=True)) for row in ROWS
)
TEXT, SPANS = "Nora Velt left Elm-side.", [[0, 9, "PER"], [15, 18, "LOC"]]
OBJECTS = [{"start": start, "end": end, "label": label} for start, end, label in SPANS]
VALUES = [{"start": a, "end": b, "text": TEXT[a:b], "labels": [label]} for a, b, label in SPANS]
RESULT = [{"type": "labels", "value": value} for value in VALUES] + [{"type": "relation"}]
FOUND = [("PER", "Nora Velt"), ("LOC", "Elm")]


def tagger(known=None, **settings):
    model = MINI.with_metadata(task="tagging", labels=known) if known else MINI
    return TaggingTask(TaggingSettings.of(settings), model)


def read(source, **settings):
    task = tagger(**settings)
    source = to_table(source, "data") if isinstance(source, list) else str(source)
    return task.prepare(task.read(source, "train")).records, task.labels


def saved(folder, content, name="data.txt"):
    (path := folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return path


def assert_the_rows(path, **settings):
    sentences, labels = read(path, **settings)
    assert ([s.words for s in sentences], [s.tags for s in sentences]) == (WORDS, TAGS)
    assert labels == LABELS


def found_in(sentences):
    spans = ((s.words, span) for s in sentences for span in entities.spans(s.tags))
    return [(label, " ".join(words[first:stop])) for words, (label, first, stop) in spans]


@pytest.fixture
def said(caplog):
    caplog.set_level(logging.INFO, "official_bert")
    return caplog


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("tag_spelling.conll", {}),
        ("sentence_per_line_tags.tsv", {}),
        ("ner_json_and_csv.jsonl", {}),
        ("ner_span_exports.jsonl", {}),
        ("conll_comments.tsv", {"label_column": "3"}),
    ],
)
def test_the_cases(name, settings):
    sentences, labels = read(CASES / name, **settings)
    assert (len(sentences), labels, len(found_in(sentences))) == (16, LABELS, 32)
    assert found_in(sentences)[:2] == [("PER", "Nora Velt"), ("LOC", "Port Elm")]


def test_columns_without_names_are_told_by_number(tmp_path, said):
    read(saved(tmp_path, "Nora NNP B-PER\nsleeps VBZ O\n"))
    assert "Words: column 1. Tags: column 3. Ignored: column 2." in said.text


def test_conllu_plus_names_its_columns(tmp_path, said):
    path = CASES / "conllu_plus.conllup"
    assert found_in(read(path)[0])[0] == ("PER", "Nora")
    assert "Words: 'form'. Tags: 'ner'. Ignored: 'id', 'upos', 'misc'. 3 labels" in said.text
    assert read(path, label_column="UPOS")[1] == ["PROPN", "PUNCT", "VERB"]
    with pytest.raises(BertError, match="has tags in chunk and ner. Choose with --label_column"):
        read(saved(tmp_path, path.read_text().replace("UPOS", "CHUNK")))
    lines = tagger(LABELS).read(str(path), "test")
    written = list(lines.with_tags([["O"] * 3] * len(lines.sentences)))
    assert written[0].endswith("MISC PREDICTION") and written[1].endswith("\t_\tO")


@pytest.mark.parametrize("form", ["{0}_{1}", "{0}.{1}", "{0}:{1}", "{1}-{0}", "{1}_{0}", "{0}{1}"])
@pytest.mark.parametrize("outside", ["O", "0"])
def test_tags_in_other_spellings(tmp_path, form, outside):
    spelled = [outside] + [form.format(*tag.split("-")) for tag in LABELS[1:]]
    content = CONLL
    for usual, own in zip(LABELS, spelled, strict=True):
        content = content.replace(f"\t{usual}\n", f"\t{own}\n")
    assert_the_rows(path := saved(tmp_path, content))
    for known in (LABELS, spelled):
        assert [s.tags for s in tagger(known).read(str(path), "dev").records] == TAGS


def test_bare_names_that_look_marked_stay_whole(tmp_path):
    assert read(saved(tmp_path, "a O\nb O\nc HEP_B\nd BANK\n"))[1][1::2] == ["B-BANK", "B-HEP_B"]


def test_spellings_of_one_kind_are_one():
    kinds = ["Café", "Café", "Cafe\u0301", "CAFÉ.", "\uff23afé"]
    rows = [{"text": TEXT, "label": [[0, 4, kind]]} for kind in kinds]
    assert read(rows)[1] == ["O", "B-Café", "I-Café"]


def test_a_model_that_learnt_a_prefix_as_a_name_is_still_scored(tmp_path):
    task = tagger(["O", "B-B_PER", "I-B_PER"])
    assert task.read(str(saved(tmp_path, "a B_PER\n")), "dev").records[0].tags == ["B-B_PER"]


@pytest.mark.parametrize(
    "comment", ["# a remark\n", "# one\n", "#\tsource\t2020\n", "#begin document (a); part 0\n"]
)
def test_a_comment_is_skipped_and_a_word_that_is_a_hash_stays(tmp_path, comment):
    assert_the_rows(saved(tmp_path, comment + CONLL.replace("\n\n", f"\n\n{comment}")))


def test_entities_in_a_column_that_is_not_read_are_pointed_out(tmp_path, said):
    assert read(saved(tmp_path, "in O yes\nElm B-LOC no\n"))[1] == ["no", "yes"]
    assert "column 2 marks entities. To learn those, give --label_column=2" in said.text


def joined(separator, tags=" "):
    pairs = zip(WORDS, TAGS, strict=True)
    return "".join(f"{' '.join(words)}{separator}{tags.join(own)}\n" for words, own in pairs)


KAGGLE = BY_WORD.rename(columns={"sentence_id": "Sentence #"}).astype(str)
KAGGLE["Sentence #"] = ("Sentence: " + KAGGLE["Sentence #"]).mask(BY_WORD.duplicated("sentence_id"))
SPACY_2 = [
    {"tokens": [{"orth": word, "ner": tag} for word, tag in zip(*row.values(), strict=True)]}
    for row in ROWS
]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", joined("\t")),
        ("a.tsv", "text\tlabels\n" + joined("\t", ",")),
        ("a.tsv", "text\ttags\tsource\n" + joined("\t").replace("\n", "\tweb\n")),
        ("a.csv", joined(";")),
        ("a.txt", "\n".join(" ".join(map("/".join, zip(*r.values(), strict=True))) for r in ROWS)),
        ("a.iob", CONLL.replace("\t", "|X|").replace("\n", " ").replace("  ", "\n")),
        ("a.json", ROWS),
        ("a", "".join(json.dumps(row) + "\n" for row in ROWS)),
        ("a.csv", pd.DataFrame(ROWS).to_csv()),
        ("a.csv", pyarrow.Table.from_pylist(ROWS).to_pandas().to_csv()),  # NumPy's lists
        ("a.csv", BY_WORD.to_csv()),
        ("a.txt", BY_WORD.to_csv(sep="\t", index=False)),
        ("a.csv", KAGGLE.to_csv(index=False)),
        ("a.csv", BY_WORD.rename(columns={"sentence_id": "id"}).to_csv(index=False)),
        ("a.csv", "word;tag\n" + CONLL.replace("\t", ";").replace("\n\n", "\n;\n")),
        ("a.jsonl", BY_WORD.to_json(orient="records", lines=True)),
        ("a.tsv", "word\tner\tlemma\n" + CONLL.replace("\n", "\tx\n").replace("\n\tx", "\n")),
        ("a.json", [{"id": 0, "paragraphs": [{"sentences": SPACY_2}]}]),
    ],
    ids=lambda _: "",
)
def test_tables_of_words_and_tags(tmp_path, name, content):
    assert_the_rows(saved(tmp_path, content, name))


def test_a_workbook_rows_in_memory_and_a_delimiter(tmp_path):
    BY_WORD.to_excel(tmp_path / "a.xlsx")
    assert_the_rows(tmp_path / "a.xlsx")
    assert_the_rows(BY_WORD.to_dict("records"))
    assert_the_rows(saved(tmp_path, joined(" ||| ")), delimiter="|||")


def test_tags_that_are_numbers_get_their_names(tmp_path, said):
    assert_the_rows(NUMBERED, labels=",".join(LABELS))
    assert_the_rows(NUMBERED, labels=str(saved(tmp_path, "\n".join(LABELS))))
    by_name = {name: number for number, name in reversed(list(enumerate(LABELS)))}
    assert_the_rows(NUMBERED, labels=str(saved(tmp_path, by_name, "label.json")))
    feature = {"_type": "Sequence", "feature": {"_type": "ClassLabel", "names": LABELS}}
    metadata = {"huggingface": json.dumps({"info": {"features": {"ner_tags": feature}}})}
    table = pyarrow.Table.from_pylist(NUMBERED, metadata=metadata)
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    assert_the_rows(tmp_path / "a.parquet")
    assert "--labels" not in said.text
    assert read(NUMBERED)[1] == list("01234") and "--labels=O," in said.text
    with pytest.raises(BertError, match="row 0: the tag '3' has no name"):
        read(NUMBERED, labels="O,B-LOC")
    with pytest.raises(BertError, match="Name the numbers with --labels"):
        tagger(LABELS).read(to_table(NUMBERED, "data"), "dev")


DOCCANO = [{"start_offset": a, "end_offset": b, "label": label} for a, b, label in SPANS]
SKIPPED = {"was_cancelled": True, "result": []}
PRODIGY = {"text": TEXT, "tokens": [{"text": "Nora"}], "spans": OBJECTS, "answer": "accept"}


@pytest.mark.parametrize(
    "content",
    [
        [{"data": TEXT, "label": SPANS}],
        [{"text": TEXT, "entities": DOCCANO, "relations": []}],
        [PRODIGY, PRODIGY | {"answer": "reject"}, PRODIGY | {"answer": "ignore"}],
        [{"text": TEXT, "label": VALUES, "annotator": 1}],
        [
            {"data": {"text": TEXT}, "annotations": annotations}
            for annotations in ([], [SKIPPED], [SKIPPED, {"result": RESULT}])
        ],
        [{"text": TEXT, "ents": OBJECTS, "tokens": [{"id": 0, "start": 0, "end": 4}]}],
        [{"text": TEXT, "spans": {"sc": OBJECTS}}],
        [[TEXT, {"entities": SPANS}]],
        {"classes": ["PER", "LOC"], "annotations": [[TEXT, {"entities": SPANS}]]},
        [{"text": TEXT, "entities": pd.DataFrame(OBJECTS).to_dict("list")}],
        pd.DataFrame([{"text": TEXT, "label": list(map(tuple, SPANS))}]).to_csv(),
    ],
    ids=lambda _: "",
)
def test_the_exports_of_annotation_tools(tmp_path, content):
    sentences, _ = read(saved(tmp_path, content, "a.csv" if isinstance(content, str) else "a.json"))
    assert len(sentences) == 1 and found_in(sentences) == FOUND


def test_spans_that_cut_words_or_overlap_are_counted_and_shown(tmp_path, said):
    spans = [[], [[0, 8, "PER"]], [[0, 4, "LOC"], [0, 10, "PER"], [0, 10, "PER"]], [[1, 9, "PER"]]]
    rows = [{"text": TEXT, "label": own} for own in spans]
    assert found_in(read(write_json_lines(tmp_path / "a.jsonl", rows))[0]) == [FOUND[0]] * 3
    assert "widened 2 span(s) that start or end inside a word: line 2, '⟦Nora Vel⟧t" in said.text
    assert "; line 4, 'N⟦ora Velt⟧" in said.text
    assert "dropped 1 span(s) that overlap a longer or earlier one: line 3, '⟦Nora⟧" in said.text
    assert "4 texts, 28 words, 3 entities, read as JSON Lines" in said.text


@pytest.mark.parametrize("shift", [3, 5])
def test_offsets_that_count_an_emoji_twice(said, shift):
    spans = [[start + shift, end + shift, label] for start, end, label in SPANS]
    assert found_in(read([{"text": f"😀😀 {TEXT}", "label": spans}])[0]) == FOUND
    assert ("UTF-16" in said.text) == (shift == 5)


def test_a_spans_own_text_wins_over_its_offsets(said):
    assert found_in(read([{"text": f"Then {TEXT}", "label": VALUES}])[0]) == FOUND
    assert "moved 2 span(s)" in said.text


def test_of_annotators_who_differ_the_ground_truth_is_used(said):
    annotations = [{"result": RESULT[:1]}, {"result": RESULT, "ground_truth": True}]
    rows = [{"data": {"review": TEXT}, "annotations": annotations}]
    assert found_in(read(rows, text_column="data.review")[0]) == FOUND
    assert "1 text(s) have annotations that differ" in said.text
    with pytest.raises(BertError, match="--text_column=data.review"):
        read(rows)


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.json", [{"text": TEXT, "label": [[0, 99, "X"]]}], "item 1: a span goes from 0 to 99"),
        ("a.json", [{"text": TEXT, "label": [{"start": 0}]}], "item 1: 'label' has .* of spans"),
        ("a.json", [{"text": "a", "label": VALUES}], "'Nora Velt' is not in its text"),
        ("a.tsv", joined("\t") + "one word more\tO O\n", "line 3: 3 words, but 2 tags"),
        ("a.csv", "text,label\nA fine day,good\nA grim day,bad\n", "one label for a whole text"),
        ("a.csv", BY_WORD.to_csv().replace("left,O", "left,"), "line 4: 'left' has no tag"),
        ("a.tsv", BY_WORD.to_csv(sep="\t", header=False, index=False), "only numbers.*sentence_id"),
        ("a.txt", "O\tto\nB-LOC\tElm\n", "the column of words has tags"),
        ("a.txt", "It rained.\nThen the sun came out.\n", "This task takes CoNLL .* a table"),
        ("a.tsv", joined("\t") + "北京\tB-LOC I-LOC\n", "line 3: 1 words, but 2 tags"),
        ("a.csv", "tokens,tags\n\"['a', 'b' ...\",O O O\n", "line 2: .* is a broken list"),
        ("a.csv", "word,tag\n,O\n,B-X\n", "has no words"),
        ("a.pdf", "%PDF-1.4", "is a PDF.* This task takes CoNLL"),
        ("a.spacy", "x", "Doc.to_json"),
    ],
)
def test_faults_are_named(tmp_path, name, content, message):
    with pytest.raises(BertError, match=f"{name}.*{message}"):
        read(saved(tmp_path, content, name))


def test_keep_labels_keeps_those_that_the_file_lacks():
    known = ["O", "B-ORG", "E-ORG", "B-per", "I-per"]
    kinds = ["LOC", "ORG", "per"]
    assert read(ROWS, known=known)[1][1::2] == ["B-LOC", "B-per"]
    assert read(ROWS, known=known, keep_labels=True)[1][2::2] == [f"I-{kind}" for kind in kinds]
    assert read(ROWS[:1], known=LABELS[::-1], keep_labels=True)[1] == LABELS[::-1]
    nouns = [{"tokens": ["a", "b"], "tags": ["DET", "NOUN"]}]
    assert read(nouns, known=["VERB", "DET"], keep_labels=True)[1] == ["DET", "NOUN", "VERB"]
    with pytest.raises(BertError, match="--keep_labels cannot join"):
        read(nouns, known=LABELS, keep_labels=True)


@pytest.mark.parametrize(
    ("content", "groups"),
    [
        (f"-DOCSTART-\n\n{CONLL}\n{CONLL}", [0, 1, 2, 3]),
        (f"-DOCSTART-\n\n{CONLL}\n-DOCSTART-\n\n{CONLL}", [1, 1, 2, 2]),
        ([{**row, "doc_id": key} for key in "ab" for row in ROWS], [0, 0, 1, 1]),
        ([{"text": TEXT, "label": SPANS}] * 4, [0, 1, 2, 3]),
    ],
    ids=lambda _: "",
)
def test_a_document_is_held_out_whole_and_read_back(tmp_path, content, groups):
    task = tagger()
    records = task.read(str(saved(tmp_path, content)), "train")
    assert list(task.groups(records)) == groups
    taken = task.take(records, [2, 3])
    path = write_json_lines(tmp_path / "held_out.jsonl", task.as_rows(taken))
    again = tagger(task.labels, text_column="2", label_column="3").read(str(path), "dev")
    first, second = ([(s.words, s.tags, s.text) for s in own.records] for own in (taken, again))
    assert first == second
    assert len({s.document for s in taken.records}) == len({s.document for s in again.records})
