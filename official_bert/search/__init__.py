"""Search by meaning in a stored index of documents. The first call imports what it needs."""

from typing import TYPE_CHECKING, Any

from official_bert.api import Path

if TYPE_CHECKING:
    from official_bert.search.index import Index
    from official_bert.tasks.model import Model


def build_index(
    documents: Any, index_dir: Path, model: "Model | Path | None" = None, **settings: Any
) -> "Index":
    """Embeds `documents` into the index in `index_dir`, which is made if there is none.

    `documents` is a path, or rows with ids as `train` takes rows. A document replaces one of the
    same id. The other keywords are the flags of `run_search.py`.
    """
    from official_bert.search.index import Index

    return Index(index_dir, (model, None, None), settings, documents)


def open_index(
    index_dir: Path,
    model: "Model | Path | None" = None,
    reranker: "Model | Path | None" = None,
    reader: "Model | Path | None" = None,
    **settings: Any,
) -> "Index":
    """An index that can be searched and changed.

    `model` is needed only if the one that built the index has moved, or to use its ONNX export.
    `reranker` is a cross-encoder, and `reader` a question-answering model. `settings`, such as
    `bm25_weight`, hold for every search.
    """
    from official_bert.search.index import Index

    return Index(index_dir, (model, reranker, reader), settings, None)
