"""Embeddings through the real `openai` client, reranking and search."""

import numpy as np
import openai
import pytest

import official_bert
from official_bert.server.command import open_models
from official_bert.server.settings import ServerSettings
from tests import family_support
from tests.server.support import EVERY_TASK, MODELS, loaded, refusal, serving

TEXTS = ["the cat sat in the park", "a dog", "we ate fish " * 200]
DOCUMENTS = ["we ate fish", "a dog", "the cat sat in the park", ""]


def openai_client(client, key="unused"):
    direct = openai.DefaultHttpxClient(trust_env=False)
    return openai.OpenAI(
        base_url=f"{client.url}/v1", api_key=key, max_retries=0, http_client=direct
    )


@pytest.fixture(scope="module")
def embeddings(served):
    return openai_client(served("embedding")).embeddings


@pytest.mark.parametrize("options", [{}, {"encoding_format": "float"}], ids=["base64", "float"])
def test_the_openai_client_gets_the_models_vectors(embeddings, options):
    model = loaded("embedding")
    response = embeddings.create(model="bert", input=TEXTS, **options)
    assert [(one.index, one.object) for one in response.data] == [
        (i, "embedding") for i in range(3)
    ]
    vectors = [one.embedding for one in response.data]
    np.testing.assert_allclose(vectors, model.embed(TEXTS), atol=1e-5)
    tokens = sum(len(model.tokenizer.encode(text)) + 2 for text in TEXTS[:2]) + model.max_seq_length
    assert response.usage.prompt_tokens == response.usage.total_tokens == tokens
    assert (response.object, response.model) == ("list", "bert")


def test_fewer_dimensions_keep_the_norm(embeddings):
    whole = loaded("embedding").embed("a dog")
    (short,) = embeddings.create(model="its/name", input="a dog", dimensions=3).data
    expected = whole[:3] * np.linalg.norm(whole) / np.linalg.norm(whole[:3])
    np.testing.assert_allclose(short.embedding, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": "text-embedding-3-small"}, openai.NotFoundError, "Ask for 'bert'"),
        ({"input": []}, openai.BadRequestError, "a list of strings"),
        ({"input": [[5, 6]]}, openai.BadRequestError, "token ids"),
        ({"input": ["a", None]}, openai.BadRequestError, "input[1] must be a string"),
        ({"input": ["a"] * 2049}, openai.APIStatusError, "the limit is 2,048"),
        ({"dimensions": 0}, openai.BadRequestError, "dimensions: "),
        ({"dimensions": 999}, openai.BadRequestError, "dimensions must be at most"),
    ],
)
def test_the_openai_client_reads_the_errors(embeddings, changes, error, message):
    with pytest.raises(error) as caught:
        embeddings.create(**{"model": "bert", "input": "a"} | changes)
    assert message in caught.value.body["message"]
    assert caught.value.type == "invalid_request_error"


def test_the_openai_client_sends_the_key():
    with serving(loaded("embedding"), api_key="s3cret", model_name="mini") as client:
        assert [model.id for model in openai_client(client, "s3cret").models.list()] == ["mini"]
        with pytest.raises(openai.AuthenticationError, match="missing or wrong"):
            openai_client(client).embeddings.create(model="mini", input="a")


def assert_ranked(client, scores):
    body = {"query": "a cat", "documents": DOCUMENTS}
    results, order = client.post("/v1/rerank", json=body).json()["results"], np.argsort(-scores)
    assert [list(one) for one in results] == [["index", "relevance_score"]] * len(DOCUMENTS)
    assert [one["index"] for one in results] == order.tolist()
    assert [one["relevance_score"] for one in results] == pytest.approx(scores[order], abs=1e-5)
    body |= {"documents": [{"text": text} for text in DOCUMENTS], "return_documents": True}
    results = client.post("/v2/rerank", json=body | {"top_n": 2}).json()["results"]
    assert [one["document"]["text"] for one in results] == [DOCUMENTS[i] for i in order[:2]]
    assert client.post("/v1/rerank", json=body | {"documents": []}).json()["results"] == []


def test_an_embedder_reranks_by_cosine(served):
    vectors = loaded("embedding").embed(["a cat", *DOCUMENTS])
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    assert_ranked(served("embedding"), vectors[1:] @ vectors[0])


def test_a_cross_encoder_reranks_by_its_score(tmp_path):
    tensors = family_support.their_tensors("bert", "ForSequenceClassification")
    tensors |= {name: tensors[name][:1] for name in ("classifier.weight", "classifier.bias")}
    one_score = {"id2label": {"0": "LABEL_0"}, "label2id": {"LABEL_0": 0}}
    folder = family_support.write_folder(tmp_path / "model", "bert", tensors=tensors, **one_score)
    model = official_bert.load(folder)
    with serving(model, max_body_bytes=1000) as client:
        assert_ranked(client, np.array(model.score("a cat", DOCUMENTS, sigmoid=True)))
        repeated = client.post("/v1/rerank", json={"query": "a" * 500, "documents": ["a"] * 3})
        assert "over 1,000 characters in all" in refusal(repeated, 413)


@pytest.mark.parametrize(
    ("task", "documents", "message"),
    [
        ("regression", ["a"], "cannot rerank"),
        ("embedding", ["a", {}], "documents[1] must be a str"),
    ],
)
def test_what_cannot_be_reranked_is_refused(served, task, documents, message):
    body = {"query": "a", "documents": documents}
    assert message in refusal(served(task).post("/v1/rerank", json=body))


def test_search_gives_the_indexs_hits_or_its_readers_answers(tmp_path, served):
    rows = [{"id": f"d{n}", "text": text, "year": n} for n, text in enumerate(TEXTS[:2] + ["fox"])]
    official_bert.build_index(rows, tmp_path / "index", MODELS["embedding"])
    flags = {"index_dir": str(tmp_path / "index"), "bm25_weight": 0.5}
    flags["reader_checkpoint"] = str(EVERY_TASK / "question_answering")
    model, index = open_models(ServerSettings.of(flags))
    for settings, find in (({}, index.search), (flags, index.answer)):
        with serving(model, index=index, **settings) as client:
            found = client.post("/v1/search", json={"query": "a dog", "top_k": 2}).json()["results"]
            assert found and found == [hit._asdict() for hit in find("a dog", 2, bm25_weight=0.5)]
            assert "is empty" in refusal(client.post("/v1/search", json={"query": " "}))
            assert "top_k" in refusal(client.post("/v1/search", json={"query": "a", "top_k": 1001}))
            assert "top_n" in refusal(client.post("/v1/search", json={"query": "a", "top_n": 1}))
    assert "--index_dir" in refusal(
        served("embedding").post("/v1/search", json={"query": "a"}), 404
    )
