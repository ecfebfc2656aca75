"""An open index: what `build_index` and `open_index` return."""

import dataclasses
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from official_bert import api
from official_bert.errors import BertError, require
from official_bert.search.searcher import Searcher
from official_bert.search.settings import FIXED, SearchSettings
from official_bert.tasks.model import Texts, for_each

_READING = ("encoding", "delimiter")
_ADDING = (*_READING, "id_column", "text_column", "title_column", "remove_missing")
_SEARCHING = ("top_k", "bm25_weight", "exact", "rerank_depth", "reader_depth")
_BUILDING = (*_ADDING, *FIXED, "overwrite_index_dir")


class Index:
    """It sees each change to the stored index, whichever process makes it, once that is whole."""

    def __init__(
        self,
        index_dir: api.Path,
        models: Sequence[Any],
        settings: Mapping[str, Any],
        documents: Any,
    ) -> None:
        """`models` are the sentence model, the reranker and the reader."""
        names = {"input_file": "documents", "init_checkpoint": "model"}
        with api.python_call(names, shows_news=documents is not None, loads=True):
            allowed = (*_SEARCHING, *(_BUILDING if documents is not None else ()))
            own = {"index_dir": index_dir, "input_file": documents}
            checked = _settings(SearchSettings(), settings, allowed, names, own)
            self._searcher = Searcher(checked, *models)
        kept = {name: getattr(checked, name) for name in _SEARCHING}
        self._settings = SearchSettings.of({"index_dir": self._searcher.folder, **kept})

    @property
    def model(self) -> Any:
        """The sentence model."""
        return self._searcher.current()[1].model

    def __len__(self) -> int:
        return self._searcher.current()[0].record.documents

    def __repr__(self) -> str:
        return f"<official_bert index of {len(self):,} documents in {self._searcher.folder}>"

    def document(self, id: str) -> dict[str, Any]:
        """`{"id", "title", "text", "columns"}`. Offsets count the characters of this text."""
        one = self._searcher.document(str(id))
        return {"id": one.id, "title": one.title, "text": one.text, "columns": one.columns}

    def add(self, documents: Any, **settings: Any) -> None:
        """Adds documents as `build_index` does. Each replaces one of the same id."""
        with api.python_call(names := {"input_file": "documents"}, shows_news=True, loads=True):
            require(documents is not None, "documents is None. Give a path or rows.")
            own = _settings(self._settings, settings, _ADDING, names, {"input_file": documents})
            self._searcher.update(own, [])

    def remove(self, ids: str | Iterable[Any]) -> None:
        """Removes a document, or several. If any id is unknown, none is removed."""
        with api.python_call({}, loads=True):
            is_list = isinstance(ids, Iterable) and not isinstance(ids, str)
            self._searcher.update(self._settings, ids if is_list else [ids])

    def search(self, query: Texts, top_k: int | None = None, **settings: Any) -> Any:
        """The `top_k` best documents as a list of `Hit`, or such a list for each of many queries.

        `settings` are `bm25_weight`, `exact` and `rerank_depth`.
        """
        with api.python_call(names := dict[str, str](), loads=True):
            own = _settings(self._settings, settings | {"top_k": top_k}, _SEARCHING, names)
            return for_each(lambda texts: self._searcher.ranked(texts, own.top_k, own), query=query)

    def answer(self, question: Texts, top_k: int | None = None, **settings: Any) -> Any:
        """The reader's best answers as a list of `Answer`, or such a list for each question."""
        with api.python_call(names := dict[str, str](), loads=True):
            own = _settings(self._settings, settings | {"top_k": top_k}, _SEARCHING, names)
            return for_each(lambda texts: self._searcher.read(texts, own), question=question)

    def evaluate(self, queries: Any, qrels: Any, **settings: Any) -> dict[str, float]:
        """nDCG@10, recall and MRR. `queries` and `qrels` are each a path or rows."""
        with api.python_call(names := {"query_file": "queries", "qrels_file": "qrels"}, loads=True):
            require(queries is not None and qrels is not None, "Give both queries and qrels.")
            allowed = (*_SEARCHING, *_READING, "query_column")
            own = {"query_file": queries, "qrels_file": qrels}
            return self._searcher.judged(_settings(self._settings, settings, allowed, names, own))[
                0
            ]


def _settings(
    usual: SearchSettings,
    given: Mapping[str, Any],
    allowed: Sequence[str],
    names: dict[str, str],
    own: Mapping[str, Any] | None = None,
) -> SearchSettings:
    """`given` are the caller's keywords, and `own` the call's."""
    for name in given.keys() - allowed:
        raise BertError(f"There is no {name} here. The settings are {', '.join(allowed)}.")
    checked = api.settings_from(SearchSettings, {**given, **(own or {})}, names)
    changes = {name: getattr(checked, name) for name in checked.given_names}
    return dataclasses.replace(usual, **changes, given_names=checked.given_names)
