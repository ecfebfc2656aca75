import json

import numpy as np
import pytest

import official_bert
from official_bert import BertError
from official_bert.checkpoints.source import open_model
from official_bert.io.sources import Dataset
from official_bert.tasks.coreference import conll, data, mentions, metrics
from official_bert.tasks.coreference.settings import CoreferenceSettings
from official_bert.tasks.coreference.task import CoreferenceTask
from tests.family_support import write_folder
from tests.samples import MINI
from tests.support import DATA, needs_shared, refusal, run
from tests.tasks.coreference.sample import NAMES, OTHERS, Coreference

TEXT, CLUSTERS = "Ann met her aunt . She left", [[(0, 3), (8, 11)], [(8, 16), (19, 22)]]
MARKS = ["(0)", "-", "(1|(0)", "1)", "-", "(1)", "-"]


def as_conll(marks=MARKS, words=TEXT, separator="\t"):
    rows = enumerate(zip(words.split(), marks, strict=True))
    lines = [separator.join(["a", "0", str(n), word, "_", mark]) for n, (word, mark) in rows]
    return "\n".join(["#begin document (a); part 0", *lines, "", "#end document", ""])


def read(folder, name, content):
    (path := folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return data.read(str(path), CoreferenceSettings(), labelled=True).records


ENTITIES = [[*span, "X"] for cluster in CLUSTERS for span in cluster]
LINKS = [{"from_id": first + 1, "to_id": first, "type": "same"} for first in (0, 2)]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.conll", as_conll()),
        ("a.v4_gold_conll", as_conll(separator="   ")),
        ("litbank.txt", as_conll([mark.strip("-") for mark in MARKS])),
        ("a.jsonl", {"text": TEXT, "clusters": CLUSTERS}),
        (
            "b.jsonl",
            {"sentences": [TEXT.split()], "clusters": [[[0, 0], [2, 2]], [[2, 3], [5, 5]]]},
        ),
        ("tabs_at_ends.conll", as_conll(separator=" ").replace(")\n", ")\t\n")),
        ("spaces.jsonl", {"text": TEXT, "clusters": [[(0, 4), (7, 12)], CLUSTERS[1], [(3, 4)]]}),
        ("doccano.jsonl", {"text": TEXT, "entities": ENTITIES, "relations": LINKS}),
    ],
)
def test_every_layout_gives_the_same_clusters(name, content, tmp_path):
    (found,) = read(tmp_path, name, content)
    assert (found.text, found.clusters) == (TEXT, CLUSTERS)


@pytest.mark.parametrize("empty", ["-", "", "_"])
def test_conll_is_written_as_it_is_read(empty, tmp_path):
    (blank,) = read(tmp_path, "a.conll", as_conll([empty] * len(MARKS)))
    assert "\n".join([*conll.lines_with(blank, CLUSTERS), ""]) == as_conll()


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.conll",
            as_conll(["(4", *MARKS[1:]]),
            r"line 2: \(4 opens a mention that no 4\) closes",
        ),
        ("a.conll", as_conll([*MARKS[:-1], "2)"]), r"line 8: 2\) closes a mention that no \(2"),
        ("a.conll", as_conll(["B-PER", *MARKS[1:]]), "line 2: the last column has 'B-PER'"),
        ("a.conll", "Ann NNP\n", "line 1: column 4 has no word"),
        ("a.conll", "Ann NNP B-NP B-PER\n", "line 1: column 3 has 'B-NP'"),
        ("a.jsonl", {"text": "Ann", "clusters": CLUSTERS}, "line 1: a mention goes from 8 to 11"),
        ("a.jsonl", {"text": TEXT, "clusters": [0, 3]}, "line 1: 'clusters' has"),
    ],
)
def test_bad_input_names_its_line(name, content, message, tmp_path):
    with pytest.raises(BertError, match=message):
        read(tmp_path, name, content)


@pytest.mark.parametrize("family", ["roberta", "deberta-v3"])
def test_a_mention_begins_with_its_words_piece_of_space(family, tmp_path):
    tokenizer = open_model(write_folder(tmp_path / "model", family)).tokenizer()
    text = mentions.Tokenized.of(tokenizer, conll.Document("so 他 left", [[(3, 4)]]))
    ((first, last, _),) = text.gold()
    assert text.starts_word[[first, last + 1]].all()
    assert (text.pieces.starts[first], text.pieces.ends[last]) == (3, 4)


def test_mentions_inside_words_get_a_warning(caplog):
    document = conll.Document("world school", [[(0, 5), (6, 12)]])
    task = CoreferenceTask(CoreferenceSettings(), MINI)
    task.training_examples(Dataset([document]))
    assert "inside a word" not in caplog.text
    task.training_examples(Dataset([document._replace(text="worlds chool")]))
    assert "of 2 mentions start or end inside a word" in caplog.text


@needs_shared
def test_every_case_of_the_reference_scorer_is_equal():
    folder = DATA / "coref_scorer_cases"
    cases = list(map(json.loads, (folder / "expected.jsonl").read_text().splitlines()))
    assert len(cases) == 36
    for case in cases:
        (key,), (response,) = (
            conll.read(str(folder / case[f"{n}_file"]), None) for n in ("key", "response")
        )

        def by_word(document):
            """Some responses spell their words otherwise than the key does."""
            starts, ends = zip(*document.words, strict=True)
            return [[(starts.index(a), ends.index(b)) for a, b in own] for own in document.clusters]

        found = metrics.measures([metrics.tallies(by_word(key), by_word(response))])
        for name, expected in case["scorer_output"].items():
            assert found[name] == pytest.approx(expected, abs=1e-6), (case["id"], name)


def test_the_conll_score_is_the_mean_of_three():
    key, response = [[1, 2, 3], [4, 5, 6, 7]], [[1, 2], [3, 4], [6, 7, 8, 9]]  # Pradhan et al.'s
    scores = metrics.score([metrics.tallies(key, response)])
    three = [scores[f"eval_{name}_f1"] for name in ("muc", "bcub", "ceafe")]
    assert three == pytest.approx([0.4, 0.4545, 0.52], abs=1e-4)
    assert scores["eval_f1"] == pytest.approx(np.mean(three))


def test_a_mention_links_across_many_blocks_and_windows(trained):
    """Each has the same name a few mentions back, so one chain runs through the whole text."""
    text = f"{NAMES[0]} {OTHERS[0]} {NAMES[1]} {OTHERS[1]} " * mentions.MAX_ANTECEDENTS
    clusters = trained(Coreference).model(text)
    assert [{one["text"] for one in own} for own in clusters] == [{NAMES[0]}, {NAMES[1]}]
    assert all(text[one["start"] : one["end"]] == one["text"] for one in clusters[1])
    assert sum(map(len, clusters)) > 1.9 * mentions.MAX_ANTECEDENTS


def test_conll_is_answered_in_conll_and_gap_is_only_scored(trained, tmp_path):
    sample, words = (
        trained(Coreference),
        f"{NAMES[0]} {OTHERS[0]} {NAMES[1]} {OTHERS[1]} {NAMES[0]}",
    )
    (path := tmp_path / "a.conll").write_text(as_conll(["-"] * 5, words))
    flags = {"init_checkpoint": sample.output_dir, "output_dir": tmp_path}
    run("run_coreference", "--do_predict", predict_file=path, **flags)
    expected = as_conll(["(0)", "-", "(1)", "-", "(0)"], words)
    assert (tmp_path / "predictions.conll").read_text() == expected

    row = {"Text": words, "Pronoun": NAMES[0], "Pronoun-offset": words.rindex(NAMES[0])}
    row |= {"A": NAMES[0], "A-offset": 0, "A-coref": "TRUE"}
    row |= {"B": NAMES[1], "B-offset": words.index(NAMES[1]), "B-coref": "FALSE"}
    assert official_bert.evaluate(sample.model, [row])["eval_f1"] == 1
    swapped = row | {"A-coref": "FALSE", "B-coref": "TRUE"}
    assert official_bert.evaluate(sample.model, [swapped])["eval_f1"] == 0
    (path := tmp_path / "gap.jsonl").write_text(json.dumps(row))
    assert "but not train" in refusal("run_coreference", "--do_train", train_file=path, **flags)
