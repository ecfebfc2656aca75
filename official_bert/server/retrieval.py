"""The routes for retrieval: OpenAI's embeddings, reranking as Cohere's API has it, and search."""

import base64
import functools
from typing import Annotated, Any, Literal

import numpy as np
import pydantic
from fastapi import APIRouter, HTTPException, Request, Response

from official_bert.errors import BertError, require
from official_bert.ranking import unit_length
from official_bert.server.batching import Method, Row
from official_bert.server.service import Service, documented, json_response

# Their errors have the form that OpenAI's clients read.
OPENAI_PATHS = ("/v1/embeddings", "/v1/models")

_Count = Annotated[int, pydantic.Field(strict=True, ge=1)]


class EmbeddingsRequest(pydantic.BaseModel):
    input: Any = pydantic.Field(
        description="A string, or a list of strings.", examples=[["A fine film.", "A dull one."]]
    )
    model: str | None = pydantic.Field(None, description="The server's own.", examples=[None])
    encoding_format: Literal["float", "base64"] | None = "float"
    dimensions: _Count | None = pydantic.Field(
        None, description="Keep the first entries, at the whole vector's norm.", examples=[None]
    )
    prompt_name: str | None = pydantic.Field(
        None, description="query, document, or another of the model's prompts.", examples=[None]
    )


class RerankRequest(pydantic.BaseModel):
    query: str = pydantic.Field(examples=["Where do pandas live?"])
    documents: list[Any] = pydantic.Field(
        description="Strings, or objects with a text.",
        examples=[["Bread needs yeast.", "Pandas live in the mountains of China."]],
    )
    model: str | None = pydantic.Field(None, description="The server's own.", examples=[None])
    top_n: _Count | None = pydantic.Field(None, description="How many to give.", examples=[10])
    return_documents: bool | None = False


class SearchRequest(pydantic.BaseModel, extra="forbid"):
    query: str = pydantic.Field(examples=["Where do pandas live?"])
    top_k: _Count = pydantic.Field(10, le=1000, description="How many to give.")


def _texts(values: list[Any], name: str) -> list[str]:
    for index, value in enumerate(values):
        if type(value) is not str:
            raise BertError(f"{name}[{index}] must be a string.")
    return values


def can_rerank(service: Service) -> bool:
    """A cross-encoder gives a pair one score. An embedder compares their vectors."""
    model = service.model
    is_cross_encoder = model.task == "regression" and model._source.metadata.text_pair is not False
    return is_cross_encoder or model.task == "embedding"


def routes(service: Service) -> APIRouter:
    router, settings = APIRouter(tags=["Retrieval"]), service.settings

    def check_model(name: str | None) -> None:
        """Vectors of another model than the client expects would be wrong in silence."""
        if name and name not in (settings.model_name, settings.init_checkpoint):
            message = f"There is no model {name[:80]!r} here. Ask for {settings.model_name!r}."
            raise HTTPException(404, message)

    @functools.lru_cache  # requests share a call if they have one method
    def embedding(prompt_name: str | None) -> Method:
        return lambda rows: list(service.model.embed([row["text"] for row in rows], prompt_name))

    @functools.lru_cache
    def searching(top_k: int) -> Method:
        return lambda rows: service.search([row["query"] for row in rows], top_k)

    def cross_scores(rows: list[Row]) -> list[float]:
        model: Any = service.model
        return model.score([r["text"] for r in rows], [r["text_b"] for r in rows], sigmoid=True)

    @router.post("/v1/embeddings", openapi_extra=documented(EmbeddingsRequest))
    async def embeddings(request: Request) -> Response:
        """A vector for each text, as in OpenAI's API."""
        body = await service.read(request, EmbeddingsRequest)
        check_model(body.model)
        given = [body.input] if type(body.input) is str else body.input
        require(given and type(given) is list, "input must be a string, or a list of strings.")
        service.check_count(len(given) if type(given[0]) is str else 1)
        require(
            type(given[0]) not in (int, list),
            "input holds token ids, which another tokenizer made. Send strings. In LangChain, set "
            "check_embedding_ctx_length=False.",
        )
        rows = [{"text": text} for text in _texts(given, "input")]
        answered = await service.answer(request, embedding(body.prompt_name), rows)
        vectors = np.array(answered.answers, "<f4")
        if (size := body.dimensions) and size != vectors.shape[1]:
            require(size < vectors.shape[1], f"dimensions must be at most {vectors.shape[1]}.")
            norms = np.linalg.norm(vectors, axis=1, keepdims=True)
            vectors = unit_length(vectors[:, :size]) * norms
        if body.encoding_format == "base64":
            encoded = [base64.b64encode(vector.tobytes()).decode() for vector in vectors]
        else:
            encoded = vectors.tolist()
        longest = service.model._embed_length
        tokens = sum(min(count, longest) for count in answered.tokens)
        data = [{"object": "embedding", "index": i, "embedding": v} for i, v in enumerate(encoded)]
        usage = {"prompt_tokens": tokens, "total_tokens": tokens}
        return json_response(
            {"object": "list", "data": data, "model": settings.model_name, "usage": usage}
        )

    @router.get("/v1/models")
    async def models() -> Response:
        """The one model, as in OpenAI's API."""
        own = {"id": settings.model_name, "object": "model", "owned_by": "official_bert"}
        return json_response({"object": "list", "data": [{**own, "created": service.started}]})

    @router.post("/v2/rerank", include_in_schema=False)
    @router.post("/v1/rerank", openapi_extra=documented(RerankRequest))
    async def rerank(request: Request) -> Response:
        """The documents' indices, the most relevant first, as in Cohere's API."""
        body = await service.read(request, RerankRequest)
        check_model(body.model)
        require(
            can_rerank(service),
            f"This {service.model.task} model cannot rerank. Serve a cross-encoder, such as "
            "cross-encoder/ms-marco-MiniLM-L6-v2, or an embedder.",
        )
        service.check_count(len(body.documents))
        given = [one.get("text") if type(one) is dict else one for one in body.documents]
        texts = _texts(given, "documents")
        if service.model.task == "embedding":
            query = await service.answer(request, embedding("query"), [{"text": body.query}])
            rows = [{"text": text} for text in texts]
            documents = await service.answer(request, embedding("document"), rows)
            vectors = np.array([*query.answers, *documents.answers])
            if service.model._source.metadata.similarity != "dot":
                vectors = unit_length(vectors)
            scores = (vectors[1:] @ vectors[0]).tolist()
        else:
            rows = [{"text": body.query, "text_b": text} for text in texts]
            scores = (await service.answer(request, cross_scores, rows)).answers
        results = [
            {"index": index, "relevance_score": scores[index]}
            | ({"document": {"text": texts[index]}} if body.return_documents else {})
            for index in sorted(range(len(texts)), key=lambda index: -scores[index])[: body.top_n]
        ]
        return json_response({"model": settings.model_name, "results": results})

    @router.post("/v1/search", openapi_extra=documented(SearchRequest))
    async def search(request: Request) -> Response:
        """The index's best documents, each with its best passage. With a reader, its answers."""
        body = await service.read(request, SearchRequest)
        if service.index is None:
            raise HTTPException(404, "There is no index. Start the server with --index_dir.")
        answered = await service.answer(request, searching(body.top_k), [{"query": body.query}])
        return json_response({"results": [hit._asdict() for hit in answered.answers[0]]})

    return router
