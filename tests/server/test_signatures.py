"""The server against the `serving` export of the same model, in TF Serving's session loader."""

import numpy as np
import pytest
from google.protobuf import json_format
from tensorflow.core.protobuf import meta_graph_pb2

import official_bert
from official_bert.server.signatures import ID_INPUTS
from official_bert.tasks.model import Texts
from tests import family_support
from tests.export_support.session_loader import Session
from tests.server.support import PREDICT, Shouter, loaded, predict, refusal, serving
from tests.tasks.coreference.sample import Coreference
from tests.tasks.correction.sample import Correction
from tests.tasks.relations.sample import Relations

LONG = "The dog sees the fox in Rome. The cat hides. The hen likes salt in New York. " * 3
TEXTS = ["the cat finds bread in lima.", "", LONG, "😀 Óslo, boats and a dog"]
CHOICES = [["a dog", "a cat", "hen"], ["", "boat", "rain"], ["cat", "", ""], ["the", "a", ""]]
INPUTS = {
    "classification": {"text": TEXTS, "text_b": ["a dog", "hen", "", LONG]},
    "multi_label": {"text": TEXTS},
    "regression": {"text": TEXTS},
    "question_answering": {"question": ["who finds?", "", "who hides?", "dog"], "context": TEXTS},
    "tagging": {"text": TEXTS},
    "multiple_choice": {"context": TEXTS, "choices": CHOICES},
    "summarization": {"text": TEXTS},
    "embedding": {"text": TEXTS},
}


def ids_for(model, per_choice=False):
    lengths = np.array([[5, 9, 0], [3, 4, 7]] if per_choice else [5, 9, 2])[..., None]
    positions = np.arange(9)
    ids = np.random.default_rng(0).integers(5, 15, (*lengths.shape[:-1], 9))
    ids[..., 0], mask = model.tokenizer.cls_id, positions < lengths
    arrays = ids * mask, mask, mask & (positions > 3)
    return {name: array.astype(int).tolist() for name, array in zip(ID_INPUTS, arrays, strict=True)}


def assert_same(found, expected):
    found = found if len(expected) > 1 else dict.fromkeys(expected, found)
    assert found.keys() == expected.keys()
    for name, tensor in expected.items():
        own = np.array(found[name], object if tensor.dtype == object else None)
        assert (own.shape, own.dtype.kind) == (tensor.shape, tensor.dtype.kind), name
        if tensor.dtype.kind == "f":
            np.testing.assert_allclose(own, tensor, atol=1e-5, err_msg=name)
        else:
            assert own.tolist() == tensor.tolist(), name


def described(signature):
    """Without the graph's own names for the tensors."""
    for tensor in (*signature.inputs.values(), *signature.outputs.values()):
        tensor.name = ""
    return signature


@pytest.mark.slow
@pytest.mark.parametrize("task", INPUTS)
def test_a_client_gets_what_the_export_gives(task, served, tmp_path):
    model, client = loaded(task), served(task)
    session = Session(model.export(tmp_path)[0])
    names = [name for name in session.signatures if not name.startswith("__")]
    assert {"serving_default", "ids"} <= set(names)
    metadata = client.get("/v1/models/bert/metadata").json()["metadata"]
    for name in names:
        columns = ids_for(model, task == "multiple_choice") if name == "ids" else INPUTS[task]
        expected = session(name, **columns)
        assert all(tensor.astype(bool).any() for tensor in expected.values())
        assert_same(predict(client, signature_name=name, inputs=columns), expected)

        rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        found = predict(client, signature_name=name, instances=rows)
        if len(expected) > 1:
            found = {key: [row[key] for row in found] for key in found[0]}
        assert_same(found, expected)

        own = metadata["signature_def"]["signature_def"][name]
        own = json_format.ParseDict(own, meta_graph_pb2.SignatureDef())
        assert described(own) == described(session.signatures[name])


def test_masks_are_filled(served):
    texts = ["the [MASK] sat in the [MASK].", "a [MASK]"]
    first, second = predict(served("pretraining"), instances=texts)
    (mask,) = loaded("pretraining")(texts[1])
    assert (first["count"], second["count"]) == (2, 1)
    assert second["token"] == [mask["token"], ""]
    assert second["candidates"] == [list(mask["probabilities"]), [""] * 5]
    assert second["probabilities"][0] == pytest.approx([*mask["probabilities"].values()], abs=1e-5)


def test_a_classifier_that_abstains_gives_an_empty_label(served, monkeypatch):
    client, rows = served("classification"), [{"text": "a dog", "text_b": "a cat"}]
    assert predict(client, instances=rows)[0]["label"]
    monkeypatch.setattr(loaded("classification")._task, "threshold", 0.9999)
    assert predict(client, instances=rows)[0]["label"] == ""


def test_another_family_takes_text_and_ids_by_default(tmp_path):
    """Its export's default takes ids. It does not record whether it takes pairs."""
    model = official_bert.load(family_support.write_folder(tmp_path / "model", "roberta"))
    tokenizer = model.tokenizer
    ids = [tokenizer.cls_id, *tokenizer.encode("a dog"), tokenizer.sep_id]
    as_ids = dict(zip(ID_INPUTS, (ids, [1] * len(ids), [0] * len(ids)), strict=True))
    alone, pair = ([*one["probabilities"].values()] for one in model(["a dog"] * 2, ["", "cat"]))
    with serving(model) as client:
        for row, expected in (
            ("a dog", alone),
            (as_ids, alone),
            ({"text": "a dog", "text_b": "cat"}, pair),
        ):
            (answer,) = predict(client, instances=[row])
            assert answer["probabilities"] == pytest.approx(expected, abs=1e-5)
        metadata = client.get("/v1/models/bert/metadata").json()["metadata"]["signature_def"]
        assert tuple(metadata["signature_def"]["serving_default"]["inputs"]) == ID_INPUTS
    assert alone != pytest.approx(pair, abs=1e-4)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"input_word_ids": [2, 28, 3]}, "input_word_ids must be from 0 to 27."),
        ({"input_word_ids": [2, 1.5, 3]}, "whole numbers"),
        ({"input_word_ids": [2, 10**30, 3]}, "whole numbers"),
        ({"input_type_ids": [0, 0, -1]}, "input_type_ids must be from 0 to 1."),
        ({"input_mask": [1, 1]}, "must have the same shape"),
        ({"input_mask": [0, 1, 1]}, "Pad on the right"),
        ({"input_mask": [0, 0, 0]}, "ones, and then zeros"),
        (dict.fromkeys(ID_INPUTS, [1] * 33), "1 to 32 ids"),
        (dict.fromkeys(ID_INPUTS, []), "1 to 32 ids"),
    ],
)
def test_bad_ids_are_refused(served, changes, message):
    row = {"input_word_ids": [2, 9, 3], "input_mask": [1, 1, 1], "input_type_ids": [0, 0, 0]}
    body = {"signature_name": "ids", "instances": [row, row | changes]}
    assert message in refusal(served("regression").post(PREDICT, json=body))


@pytest.mark.parametrize("sample", [Coreference, Correction])
def test_a_task_that_answers_in_python_takes_text(trained, sample):
    model, text = trained(sample).model, sample.dev[0]["text"]
    with serving(model) as client:
        assert predict(client, instances=[text]) == [model(text)]
        assert "must be a string" in refusal(client.post(PREDICT, json={"instances": [[text]]}))


@pytest.mark.parametrize("sample", [Relations])
def test_relations_are_served_between_marks_and_between_entities(trained, sample):
    model, row, marked = trained(sample).model, sample.test[0], "<e1>a</e1> <e2>dog</e2>"
    with serving(model) as client:
        (answer,) = predict(client, instances=[marked])
        (triples,) = predict(client, signature_name="entities", instances=[row])
        outside = row | {"entities": [{"start": 0, "end": 999}]}
        body = {"signature_name": "entities", "instances": [outside]}
        assert "999" in refusal(client.post(PREDICT, json=body))
    expected = model(marked)
    assert answer == expected | {"probabilities": [*expected["probabilities"].values()]}
    assert triples and triples == model.extract(**row)


def test_a_new_task_is_served_from_its_models_call():
    class Marker(Shouter):
        def __call__(self, text: Texts, span: list, sign="*"):
            return [one[start:end] + sign for one, (start, end) in zip(text, span, strict=True)]

    with serving(Shouter()) as client:
        assert predict(client, instances=["hey"]) == [{"shout": "HEY", "length": 3}]
    with serving(Marker()) as client:
        assert predict(client, inputs={"text": ["a dog"], "span": [[2, 5]]}) == ["dog*"]
