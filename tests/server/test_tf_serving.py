"""The protocol, as TF Serving's REST documentation gives it."""

import base64

import pytest

from official_bert.server import tf_serving
from tests.server.support import PREDICT, Shouter, predict, refusal, serving

SHOUTS = [{"shout": "A", "length": 1}, {"shout": "ÉÉ", "length": 2}]


@pytest.fixture(scope="module")
def client():
    with serving(Shouter(), model_version=7) as client:
        yield client


def binary(content):
    return {"b64": base64.b64encode(content).decode()}


@pytest.mark.parametrize(
    "body",
    [
        {"instances": ["a", "éé"]},
        {"instances": [{"text": "a"}, {"text": "éé"}], "signature_name": "serving_default"},
        {"instances": [binary(b"a"), binary("éé".encode())], "signature_name": ""},
        {"instances": [{"text": {"b64": "YQ"}}, {"text": "éé"}], "signature_name": "text"},
        {"inputs": ["a", binary("éé".encode())]},
        {"inputs": {"text": ["a", "éé"], "unused": 1}},
    ],
)
def test_every_form_of_a_request(client, body):
    assert predict(client, **body) == SHOUTS


@pytest.mark.parametrize("kind", ["application/x-www-form-urlencoded", "text/plain"])
def test_the_content_type_is_not_read(client, kind):
    response = client.post(PREDICT, content=b'{"inputs": ["a"]}', headers={"Content-Type": kind})
    assert response.json() == {"outputs": SHOUTS[:1]}


def test_broken_utf8_is_replaced(client):
    assert predict(client, instances=[binary(b"a\xff")])[0]["shout"] == "A\ufffd"
    response = client.post(PREDICT, content=b'{"instances": ["a\xff"]}')
    assert response.json()["predictions"][0]["shout"] == "A\ufffd"


def test_empty_columns_give_empty_outputs(served):
    assert predict(served("multi_label"), inputs=[]) == {"labels": [], "probabilities": []}


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("", "Invalid JSON"),
        ('{"instances": ["a"', "Invalid JSON"),
        ('{"instances": ["\\ud800"]}', "Invalid JSON"),
        ('{"instances": ' + "[" * 201 + "]" * 201 + "}", "recursion limit"),
        ("[" * 1_000_000, "recursion limit"),
        ('["a"]', "The body: Input should be an object"),
        ("{}", "Give either instances or inputs."),
        ('{"instances": ["a"], "inputs": ["a"]}', "Give either instances or inputs."),
        ('{"instances": []}', "instances is empty"),
        ('{"instances": "a"}', "instances: Input should be a valid array"),
        ('{"instances": ["a", 1]}', "instances[1].text must be a string, not int."),
        ('{"instances": [null]}', "instances[0].text must be a string, not null."),
        ('{"instances": [["a"]]}', "instances[0].text must be a string, not list."),
        ('{"instances": [{"txt": "a"}]}', "instances[0] has no text."),
        ('{"instances": [{"text": "a", "{b}": "b"}]}', "has '{b}', but the inputs are text."),
        ('{"instances": [{"b64": "é!"}]}', "instances[0].text is not base64."),
        ('{"inputs": "a"}', "inputs.text must be a list"),
        ('{"inputs": ["a", NaN]}', "inputs.text[1] must be a string, not float."),
        ('{"inputs": ["a"], "signature_name": 1}', "signature_name: Input should be a valid str"),
        ('{"inputs": ["a"], "signature_name": "x"}', "There is no signature 'x'."),
    ],
    ids=lambda value: value[:40],
)
def test_a_bad_request_is_told_why(client, body, message):
    assert message in refusal(client.post(PREDICT, content=body))


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ({"instances": ["a"]}, "must be an object with context and choices"),
        ({"inputs": {"context": ["a"], "choices": []}}, "the same number of rows"),
        ({"inputs": {"context": ["a"], "choices": ["b"]}}, "choices[0] must be a list, not str"),
        ({"instances": [{"context": "a", "choices": [""]}]}, "at least one choice"),
    ],
)
def test_several_inputs_must_fit_together(served, body, message):
    assert message in refusal(served("multiple_choice").post(PREDICT, json=body))


def test_padding_is_limited(served, monkeypatch):
    monkeypatch.setattr(tf_serving, "MAX_PADDING", 3)
    body = {"instances": [{"context": "a", "choices": ["a"] * count} for count in (2, 6)]}
    assert "over 3 empty entries" in refusal(served("multiple_choice").post(PREDICT, json=body))


@pytest.mark.parametrize("base", ["/v1/models/bert", "/v1/models/bert/versions/7"])
def test_status_metadata_and_predict_with_and_without_a_version(client, base):
    fine = {"error_code": "OK", "error_message": ""}
    assert client.get(base).json() == {
        "model_version_status": [{"version": "7", "state": "AVAILABLE", "status": fine}]
    }
    spec = client.get(f"{base}/metadata").json()["model_spec"]
    assert spec == {"name": "bert", "signature_name": "", "version": "7"}
    assert client.post(f"{base}:predict", json={"inputs": ["a"]}).json() == {"outputs": SHOUTS[:1]}
    assert ":predict" in refusal(client.post(f"{base}:classify", json={"examples": []}))


@pytest.mark.parametrize("model", ["other", "bert/versions/1", "bert/labels/stable"])
def test_another_model_is_not_found(client, model):
    path = f"/v1/models/{model}"
    for response in (client.get(path), client.post(f"{path}:predict", json={"inputs": ["a"]})):
        assert refusal(response, 404).startswith("Servable not found for request")
