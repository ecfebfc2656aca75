import json

import numpy as np
import pytest

import official_bert
from official_bert import BertError
from official_bert.io.sources import Dataset, write_json_lines
from official_bert.server.signatures import signatures_of
from official_bert.tasks.annotated import Entity
from official_bert.tasks.relations import data, metrics, pairs
from official_bert.tasks.relations.settings import RelationsSettings
from official_bert.tasks.relations.task import RelationsTask
from tests.samples import MINI, WORDS
from tests.support import DATA, MINI_BERT, needs_shared, refusal, run
from tests.task_support import read_predictions
from tests.tasks.relations.sample import OTHERS, PEOPLE, THINGS, Relations

SMOKE = data.Text("Smoke comes from fire .", [Entity(0, 5), Entity(17, 21)], {}, True)
TWO = [
    {"id": 4, "start_offset": 0, "end_offset": 5},
    {"id": 9, "start_offset": 17, "end_offset": 21},
]


def read(folder, name, content, labelled=True):
    (path := folder / name).write_text(content if isinstance(content, str) else json.dumps(content))
    return data.read(str(path), RelationsSettings(), labelled).records


def doccano(**changes):
    link = {"from_id": 9, "to_id": 4, "type": "Cause"}
    return {"text": SMOKE.text, "entities": TWO, "relations": [link], **changes}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", 'text,label\n<e1>Smoke</e1> comes from <e2>fire</e2> .,"Cause (e2, e1)"\n'),
        ("a.tsv", "said\trelation\n[E1]Smoke[/E1] comes from [E2]fire[/E2] .\tCause(e2,e1)\n"),
        ("a.TXT", '1\t"<e1>Smoke</e1> comes from <e2>fire</e2> ."\r\nCause(e2,e1)\r\nComment:\r\n'),
        ("a.jsonl", doccano()),
        (
            "words.jsonl",
            {
                "tokens": ["<e1>Smoke</e1>", "comes", "from", "<e2>fire</e2>", "."],
                "label": "Cause(e2,e1)",
            },
        ),
        (
            "tacred.json",
            [
                {"token": SMOKE.text.split(), "relation": "Cause(e2,e1)"}
                | {"subj_start": 0, "subj_end": 0, "obj_start": 3, "obj_end": 3}
            ],
        ),
    ],
)
def test_every_layout_gives_the_same_relation(name, content, tmp_path):
    (found,) = read(tmp_path, name, content)
    assert found[:3] == (SMOKE.text, SMOKE.entities, {(0, 1): "Cause(e2,e1)"})
    write_json_lines(held_out := str(tmp_path / "held_out.jsonl"), [found.as_row()])
    (again,) = data.read(held_out, RelationsSettings(text_column="said"), True).records
    assert again[:5] == found[:5]


def test_both_layouts_of_wic_agree(tmp_path):
    (tmp_path / "dev.gold.txt").write_text("T\n")
    (listed,) = read(tmp_path, "dev.data.txt", "go\tV\t1-0\tWe go .\tGoes it ?\n")
    row = {"sentence1": "We go .", "sentence2": "Goes it ?", "label": "T"}
    (in_json,) = read(tmp_path, "a.jsonl", row | {"start1": 3, "end1": 5, "start2": 0, "end2": 4})
    assert listed == in_json
    assert listed.with_marks() == ["We <e1>go</e1> .", "<e2>Goes</e2> it ?"]


def test_spellings_of_a_relation_are_one_label(tmp_path):
    labels = ["other", "Other", "Other.", "Other", "Cause(e1,e2)", "ＣＡＵＳＥ (E2, E1)."]
    rows = "".join(f"<e1>a</e1> <e2>b</e2>\t{label}\n" for label in labels)
    file = Dataset(read(tmp_path, "a.tsv", f"text\tlabel\n{rows}"))
    for known, other in (([], "Other"), (["OTHER"], "OTHER")):
        found = [text.relations[0, 1] for text in data.in_one_spelling(file, known).records]
        assert found == [other] * 4 + ["Cause(e1,e2)", "Cause(e2,e1)"]


def read_by(task, folder, rows, split):
    write_json_lines(path := str(folder / f"{split}.jsonl"), rows)
    return task.read(path, split)


def test_marks_in_either_order_ask_one_question(tmp_path):
    """Entities train a model with e1 before e2, so that is how it must be asked."""
    task = RelationsTask(RelationsSettings(), MINI)
    read_by(task, tmp_path, [doccano()], "train")
    rows = [
        {"text": "<e1>world</e1> is <e2>school</e2>", "label": "Cause(e2,e1)"},
        {"text": "<e2>world</e2> is <e1>school</e1>", "label": "Cause"},
    ]
    dev = read_by(task, tmp_path, rows, "dev")
    examples = task.training_examples(dev)
    np.testing.assert_array_equal(*examples.token_ids.reshape(2, -1))
    assert [task.labels[i] for i in examples.targets["labels"]] == ["Cause(e2,e1)"] * 2
    answers = task.answers(dev, lambda _: {"logits": np.eye(3)[examples.targets["labels"]]})
    assert task.score(dev, answers)["eval_accuracy"] == 1


@pytest.mark.parametrize("none", ["no_relation", "Other"])
def test_a_link_may_say_that_there_is_no_relation(none, tmp_path):
    task = RelationsTask(RelationsSettings(), MINI)
    rows = [doccano(), doccano(relations=[{"from_id": 9, "to_id": 4, "type": none}])]
    assert read_by(task, tmp_path, rows, "train").records[1].relations == {}
    assert (task.labels, task.no_relation) == (["Cause(e1,e2)", "Cause(e2,e1)", none], none)


def test_a_label_without_a_direction_leads_from_e1_to_e2(tmp_path):
    task = RelationsTask(RelationsSettings(), MINI)
    rows = [{"text": "<e1>a</e1> <e2>b</e2>", "label": x} for x in ("Cause", "Cause(e2,e1)")]
    read_by(task, tmp_path, rows, "train")
    forward = doccano(relations=[{"from_id": 4, "to_id": 9, "type": "Cause"}])
    assert read_by(task, tmp_path, [forward], "dev").records[0].relations == {(0, 1): "Cause"}
    with pytest.raises(BertError, match="line 1: the label 'Cause_effect' is not among"):
        read_by(task, tmp_path, [rows[0] | {"label": "Cause_effect"}], "dev")


def test_marks_that_teach_no_direction_get_a_warning(tmp_path, caplog):
    rows = [{"text": "<e1>a</e1> <e2>b</e2>", "label": label} for label in ("Cause", "none")]
    for more in ([rows[1] | {"text": "<e2>a</e2> <e1>b</e1>"}], []):
        read_by(RelationsTask(RelationsSettings(), MINI), tmp_path, rows + more, "train")
        assert ("<e1> always comes before <e2>" in caplog.text) == (not more)


def test_offsets_that_have_slipped_get_a_warning(tmp_path, caplog):
    entities = [TWO[0], {"id": 9, "start": "16", "end": 20.0}]
    read(tmp_path, "a.jsonl", doccano(entities=entities))
    assert "1 span(s) start or end in a word or with a space" in caplog.text


def test_offsets_in_utf16_are_noticed(tmp_path):
    entities = [{"id": 4, "start": 3, "end": 8}, {"id": 9, "start": 20, "end": 24}]
    (found,) = read(tmp_path, "a.jsonl", doccano(text=f"🔥 {SMOKE.text}", entities=entities))
    assert [found.words_of(0), found.words_of(1)] == ["Smoke", "fire"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (doccano(text="Smoke"), "line 1: an entity goes from 17 to 21, in a text of 5 characters"),
        (doccano(entities=TWO[:1]), "line 1: a relation names the entity 9, but .* are 4"),
        (doccano(entities=[TWO[0], TWO[0]]), "line 1: two entities have one id"),
        (doccano(relations=[{"from_id": 4}]), "line 1: a relation is"),
        (doccano(entities=["Smoke"]), "line 1: an entity is 'Smoke'"),
        ({"text": "<e1>a</e1> <e2>b", "label": "x"}, "line 1: the text needs <e2> and </e2>"),
        ({"text": "<e1> </e1><e2>b</e2>", "label": "x"}, "line 1: there is no word in <e1>"),
        (doccano(text=SMOKE.text.split()), "line 1: the text is a list"),
        (
            {"token": ["a", "b"], "relation": "x"}
            | {"subj_start": 1, "subj_end": 0, "obj_start": 0, "obj_end": 0},
            "line 1: a span ends before it starts",
        ),
        ({"text": "a b", "label": "x"}, "has no <e1> marks and no entities"),
    ],
)
def test_bad_input_names_its_line(content, message, tmp_path):
    with pytest.raises(BertError, match=message):
        read(tmp_path, "a.jsonl", content)


@pytest.mark.parametrize("gap", [0, 3, 8, 9, 200])
@pytest.mark.parametrize("is_reversed", [False, True])
def test_both_spans_stay_in_a_window_however_far_apart(gap, is_reversed):
    tokenizer, spans = (
        MINI.tokenizer(),
        ["<e1>world</e1>", "<e2>school</e2>"][:: 1 - 2 * is_reversed],
    )
    text = data.marked_text(f"{'the ' * 50}{spans[0]} {'a ' * gap}{spans[1]}{' is' * 50}", None, "")
    examples = pairs.encode(tokenizer, [text], 16, False).examples
    tokens = tokenizer.convert_ids_to_tokens(examples.token_ids.tolist())
    first, second = (int(own[0]) for own in examples.targets.values())
    assert len(tokens) == 16
    assert (tokens[first:][:3], tokens[second:][:3]) == (["@", "world", "@"], ["#", "school", "#"])


@needs_shared
@pytest.mark.parametrize(("case", "official"), [(1, 64.09), (2, 6.35), (3, 11.11), (5, 44.44)])
def test_the_score_is_semevals(case, official):
    key, answers = (
        dict(map(str.split, (DATA / "semeval2010_task8/scorer_cases" / f"{name}{case}.txt").open()))
        for name in ("answer_key", "proposed_answer")
    )
    found = metrics.score(list(key.values()), list(map(answers.get, key)), "Other")
    assert round(100 * found["eval_f1"], 2) == official


def test_a_wrong_direction_is_a_mistake_and_no_relation_is_left_out():
    truths, guesses = (
        ["A(e1,e2)", "A(e2,e1)", "no", "no"],
        ["A(e1,e2)", "A(e1,e2)", "no", "B(e1,e2)"],
    )
    scores = metrics.score(truths, guesses, "no")
    assert (scores["eval_f1"], scores["eval_precision"]) == (0.5, 1 / 3)


def test_a_tagger_and_a_model_of_relations_go_from_raw_text_to_triples(trained, tmp_path):
    """That is also how events are found: a trigger is an entity, with relations to arguments."""
    sample = trained(Relations)
    rows = [
        {"text": row["text"], "entities": [one | {"label": "W"} for one in row["entities"][:2]]}
        for row in sample.train
    ]
    flags = {"learning_rate": 3e-3, "num_train_epochs": 15, "output_dir": tmp_path / "tagger"}
    flags |= {name: sample.training[name] for name in ("init_checkpoint", "bert_config_file")}
    tagger = official_bert.train("tagging", rows, **flags)
    text = f"{THINGS[0]} {OTHERS[0]} {PEOPLE[0]}"
    (triple,) = sample.model.extract(text, tagger)
    found = triple["head"]["text"], triple["relation"], triple["tail"]["text"]
    assert found == (PEOPLE[0], "owns", THINGS[0])

    (raw := tmp_path / "raw.txt").write_text(f"{text}\n")
    flags = {"init_checkpoint": sample.output_dir, "output_dir": tmp_path / "out"}
    assert "--tagger_checkpoint" in refusal(
        "run_relations", "--do_predict", predict_file=raw, **flags
    )
    run(
        "run_relations",
        "--do_predict",
        predict_file=raw,
        tagger_checkpoint=tmp_path / "tagger",
        **flags,
    )
    assert read_predictions(tmp_path / "out")[0]["triples"][0]["head"] == triple["head"]


def test_the_server_takes_marks_or_entities(trained):
    signatures, (person, thing) = signatures_of(trained(Relations).model), (PEOPLE[0], THINGS[0])
    marked = {"text": f"<e1>{thing}</e1> {OTHERS[0]} <e2>{person}</e2>", "text_b": ""}
    assert signatures["text"].answer([marked])[0]["label"] == "owns(e2,e1)"
    (answer,) = signatures["entities"].answer([Relations.test[0]])
    assert [triple["relation"] for triple in answer["triples"]] == ["owns"]


def test_entities_may_be_any_kind_of_list(trained):
    model, row = trained(Relations).model, Relations.test[0]
    expected = model.extract(row["text"], row["entities"])
    assert model.extract([row["text"]], np.array([row["entities"]])) == [expected]


def test_an_export_for_tf_serving_is_refused_before_training(tmp_path):
    flags = {"init_checkpoint": MINI_BERT, "train_file": "none.csv", "output_dir": tmp_path}
    assert "serve_model.py" in refusal("run_relations", "--do_train", export_dir=tmp_path, **flags)


def test_a_spans_vector_is_the_mean_of_its_pieces_in_context():
    model = official_bert.load(MINI_BERT, max_seq_length=16)
    text = f"{WORDS[0]} {WORDS[1]} {WORDS[2]}"
    ids = model.tokenizer.wrap(model.tokenizer.encode(text))
    states = model.encoder({"input_ids": np.array([ids])})["sequence_output"][0].numpy()
    found = model.embed_spans(text, [(0, len(WORDS[0])), (len(WORDS[0]) + 1, len(text))])
    np.testing.assert_allclose(found, [states[1], states[2:4].mean(0)], atol=1e-5)
    long = "the " * 100 + text
    assert model.embed_spans(long, [(400, len(long))]).shape == (1, 32)
    with pytest.raises(BertError, match="a list of its spans"):
        model.embed_spans("a b", None)
    with pytest.raises(BertError, match="spans.1. goes from 3 to 99"):
        model.embed_spans(text, [(0, 1), (3, 99)])
