"""The settings of `serve_model.py`."""

import re

from official_bert.errors import require, require_extra
from official_bert.settings import Settings, setting

API_KEY_VARIABLE = "OFFICIAL_BERT_API_KEY"


class ServerSettings(Settings):
    init_checkpoint: str | None = setting(
        None,
        "Whatever official_bert.load opens: an output_dir, an ONNX export, a Hugging Face folder "
        "or a hub name. With --index_dir, it is the index's sentence model, and may be left out.",
        section="Model",
    )
    bert_config_file: str | None = setting(None, "Only for a 2018 output_dir, which has none.")
    vocab_file: str | None = setting(None, "Only for a 2018 output_dir, which has none.")
    max_seq_length: int | None = setting(
        None, "The most tokens in one sequence. A model knows its own.", least=3
    )
    index_dir: str | None = setting(
        None, "An index that run_search.py built, for /v1/search.", section="Search"
    )
    bm25_weight: float = setting(
        0.0, "The share of a score that comes from matching words. Try 0.5.", most=1
    )
    reranker_checkpoint: str | None = setting(None, "A cross-encoder that reorders the best hits.")
    reader_checkpoint: str | None = setting(
        None, "A question-answering model. The results are then its answers in the passages."
    )
    host: str = setting(
        "127.0.0.1", "The address to listen on. 0.0.0.0 admits other machines.", section="Address"
    )
    port: int = setting(8501, "0 takes any free port.", least=0, most=65535)
    model_name: str = setting("bert", "The NAME in /v1/models/NAME, and OpenAI's model.")
    model_version: int = setting(1, "The N in /v1/models/NAME/versions/N.", least=0)
    max_body_bytes: int = setting(8 << 20, "Of one request.", section="Limits")
    max_rows: int = setting(2048, "Texts, pairs or documents in one request.")
    max_text_characters: int = setting(100_000, "Of one text.")
    max_queued_rows: int = setting(8192, "Rows that wait or are being answered. More get a 503.")
    max_batch_tokens: int = setting(2048, "Waiting rows are joined until a batch has this many.")

    def check(self) -> None:
        super().check()
        require(self.init_checkpoint or self.index_dir, "Missing --init_checkpoint. See --help.")
        for name in sorted(self.given_names.intersection(self.sections()["Search"])):
            require(self.index_dir, f"--{name} needs --index_dir.")
        for name in sorted(self.given_names.intersection(self.sections()["Model"])):
            require(self.init_checkpoint, f"--{name} needs --init_checkpoint.")
        require(
            re.fullmatch(r"\w[\w.-]*", self.model_name),
            f"--model_name is {self.model_name[:60]!r}, but is part of a URL. Use letters, digits, "
            "'_', '-' and '.'.",
        )
        require(self.host.strip(), "--host is empty. Give an address, such as 127.0.0.1.")
        require(
            self.max_rows <= self.max_queued_rows,
            f"--max_rows={self.max_rows} would not fit in --max_queued_rows="
            f"{self.max_queued_rows}. Raise the second, or lower the first.",
        )
        require_extra("server", "The server")
