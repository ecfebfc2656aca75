"""The settings of `run_search.py`."""

from official_bert.errors import require
from official_bert.settings import EncodingSettings, Source, setting

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
# A new index records these, and they cannot change afterwards.
FIXED = ("max_seq_length", "truncate_dim", "query_prompt", "document_prompt")


class SearchSettings(EncodingSettings):
    index_dir: str = setting(None, "The index's folder.", required=True, section="The index")
    init_checkpoint: str | None = setting(
        None, f"The sentence model. An index knows its own. A new one takes {DEFAULT_MODEL}."
    )
    input_file: Source = setting(
        None,
        "Documents to add: a table, a folder of text files, a BEIR folder, or a text on each line. "
        "One replaces a document of the same id.",
    )
    id_column: str | None = setting(None, "The documents' ids. Usual names are found.")
    text_column: str | None = setting(None, "Their texts.")
    title_column: str | None = setting(None, "Their titles, which are read with each passage.")
    remove_ids: str | None = setting(None, "Remove the documents with these ids: a,b.")
    remove_missing: bool = setting(False, "Remove every document that input_file does not have.")
    overwrite_index_dir: bool = setting(False, "Build afresh, in place of the index that is there.")
    max_seq_length: int | None = setting(
        None, "The most tokens in a passage. Default: the model's own, up to 256.", least=16
    )
    truncate_dim: int | None = setting(
        None, "Keep this many values of a Matryoshka model's vector."
    )
    query_prompt: str | None = setting(None, "Put before each query, if the model has no prompts.")
    document_prompt: str | None = setting(None, "Put before each passage, such as 'passage: '.")
    query: str | None = setting(None, "What to search for.", section="Searching")
    query_file: Source = setting(None, "Queries: a table with ids, or one on each line.")
    query_column: str | None = setting(None, "The column of query_file that has the queries.")
    qrels_file: Source = setting(
        None, "Relevance judgements for query_file, from BEIR or TREC. Gives nDCG, recall and MRR."
    )
    output_file: str | None = setting(
        None, "Write the results as JSON Lines, or by its name as .csv or a TREC run (.trec)."
    )
    top_k: int = setting(10, "Results for each query.", most=10_000)
    bm25_weight: float = setting(
        0.0, "The share of a score that comes from matching words. Try 0.5.", most=1
    )
    exact: bool = setting(False, "Compare with every passage, even in a large index.")
    reranker_checkpoint: str | None = setting(
        None, "A cross-encoder that reorders the best, such as cross-encoder/ms-marco-MiniLM-L6-v2."
    )
    rerank_depth: int = setting(20, "Documents to reorder, if top_k is fewer.", most=10_000)
    reader_checkpoint: str | None = setting(
        None, "A question-answering model. The results are then its answers in the passages."
    )
    reader_depth: int = setting(5, "Passages that the reader reads for a question.", most=1000)

    @property
    def changes_index(self) -> bool:
        return self.input_file is not None or self.remove_ids is not None

    def check(self) -> None:
        super().check()
        has_file = self.query_file is not None
        require(
            self.changes_index or has_file or self.query is not None,
            "Nothing to do. Give --input_file, --remove_ids, --query or --query_file.",
        )
        require(self.query is None or not has_file, "Give --query or --query_file, but not both.")
        require(self.qrels_file is None or has_file, "--qrels_file needs --query_file.")
        require(
            not self.output_file or has_file or self.query is not None,
            "--output_file needs --query or --query_file.",
        )
        for name in ("remove_missing", "overwrite_index_dir"):
            require(
                self.input_file is not None or not self.given(name), f"--{name} needs --input_file."
            )
        require(
            self.qrels_file is None or not self.reader_checkpoint,
            "--qrels_file judges documents, but --reader_checkpoint gives answers. Drop one.",
        )
