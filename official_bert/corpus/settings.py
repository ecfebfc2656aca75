"""The settings of `create_pretraining_data.py` and `create_vocab.py`."""

from typing import Any

from official_bert.corpus import options, outputs
from official_bert.corpus.objectives import BERT, MAX_SEQ_LENGTH, OBJECTIVES
from official_bert.errors import require
from official_bert.settings import EncodingSettings, setting

_ALLOW_MISMATCH = "Obey --do_lower_case whatever the vocabulary."


def objective_setting(more_help: str, **more: Any) -> Any:
    return setting(
        BERT.name,
        "bert; roberta (fresh masks, no pairs); albert (sentence order, n-grams); spanbert (spans "
        "and their boundaries); electra (replaced tokens); xlnet (random orders); xlm "
        "(translations); deberta (a mask decoder); deberta_v3 (replaced tokens, with embeddings "
        "that only the generator trains); or the BERT paper's ablations, "
        f"no_next_sentence and left_to_right. {more_help}",
        choices=tuple(OBJECTIVES),
        **more,
    )


class CorpusSettings(EncodingSettings):
    input_file: str = setting(
        None, "Text files or tables: paths and globs, with commas.", required=True, section="Corpus"
    )
    input_format: str = setting(options.AUTO, options.FORMAT_HELP, choices=options.FORMATS)
    text_column: str = setting("text", "The columns or JSON fields that hold text, with commas.")
    language: str = setting("en", "The language code whose rules split paragraphs into sentences.")
    num_workers: int | None = setting(
        None, "Processes on this machine. Default: one for each core. With --runner, its workers."
    )
    runner: str | None = setting(
        None,
        "Run on Apache Beam, with a runner such as DirectRunner, DataflowRunner, FlinkRunner or "
        "SparkRunner. Flags that are not listed here then go to Beam.",
        section="Apache Beam",
    )
    beam_options: tuple[str, ...] = ()  # those flags


class RecordSettings(CorpusSettings):
    vocab_file: str | None = setting(
        None, "vocab.txt or tokenizer.json. Default: init_checkpoint's.", section="Vocabulary"
    )
    init_checkpoint: str | None = setting(
        None, "A model or hub name to take vocabulary and casing from."
    )
    do_lower_case: bool = setting(True, "Lower-case text. Optional: the vocabulary shows it.")
    allow_casing_mismatch: bool = setting(False, _ALLOW_MISMATCH)
    objective: str = objective_setting(
        "Only bert and no_next_sentence are masked here.", section="Records"
    )
    max_seq_length: int = setting(128, "Tokens in a record.", least=options.MIN_SEQ_LENGTH)
    max_predictions_per_seq: int = setting(20, "The most tokens to predict in a record.")
    masked_lm_prob: float = setting(0.15, "The share of tokens to predict.", most=1)
    do_whole_word_mask: bool = setting(False, "Predict all the pieces of a word, or none.")
    short_seq_prob: float = setting(0.1, "The chance of aiming at a shorter record.", most=1)
    dupe_factor: int = setting(10, "Passes over the corpus, each with new pairs and masks.")
    random_seed: int = setting(
        12345, "Decides the pairs, the masks and the order.", least=None, alias="seed"
    )
    masked_lm_only: bool = setting(False, "One text a record, and no next-sentence label.")
    pack_documents: str = setting(
        options.AUTO,
        "Whether a text runs on into the next document: always, never, or auto, which is with "
        "--masked_lm_only, and at lengths above 128 if the documents are short.",
        choices=options.PACKING,
    )
    output_file: str = setting(
        None, "Record files, separated by commas.", required=True, section="Output"
    )
    num_shards: int | None = setting(
        None, "Write this many files, named <output_file>-00000-of-00008."
    )
    held_out_file: str | None = setting(
        None, "For records of documents that are kept out of training."
    )
    held_out_fraction: float = setting(0.01, "The share of documents to hold out.")
    num_jobs: int = setting(
        1, "Machines that run this command, each for a share of the files.", section="Large jobs"
    )
    job_index: int = setting(0, "Which of those machines this is, from 0.", least=0)
    work_dir: str | None = setting(
        None, "A local folder for unfinished work. Default: the output's."
    )

    def check(self) -> None:
        super().check()
        require(
            self.vocab_file or self.init_checkpoint, "Missing --vocab_file or --init_checkpoint."
        )
        require(
            max(self.max_seq_length, self.max_predictions_per_seq) <= MAX_SEQ_LENGTH,
            f"--max_seq_length and --max_predictions_per_seq go up to {MAX_SEQ_LENGTH:,}.",
        )
        most_shards = outputs.MAX_SHARDS
        require((self.num_shards or 0) <= most_shards, f"--num_shards goes up to {most_shards:,}.")
        require(0 < self.held_out_fraction < 1, "--held_out_fraction must be between 0 and 1.")
        require(
            self.held_out_file or not self.given("held_out_fraction"),
            "--held_out_fraction needs --held_out_file.",
        )
        require(self.job_index < self.num_jobs, "--job_index must be below --num_jobs.")
        require(
            not self.runner or (self.num_jobs == 1 and not self.work_dir),
            "With --runner, Beam divides the work, and keeps it beside the output. "
            "Drop --num_jobs, --job_index and --work_dir.",
        )


class VocabularySettings(CorpusSettings):
    output_file: str = setting(
        None,
        "The vocabulary to write, one piece a line.",
        required=True,
        section="A new vocabulary",
    )
    vocab_size: int = setting(30000, "Entries, special tokens included.", least=50)
    do_lower_case: bool = setting(True, "Lower-case text and strip accents.")
    init_checkpoint: str | None = setting(
        None, "The model or hub name whose vocabulary to extend.", section="Extending a vocabulary"
    )
    vocab_file: str | None = setting(None, "The vocabulary to extend. Default: init_checkpoint's.")
    num_new_pieces: int = setting(1000, "Entries to add after the existing ones.")
    allow_casing_mismatch: bool = setting(False, _ALLOW_MISMATCH)

    @property
    def extends(self) -> bool:
        return bool(self.init_checkpoint or self.vocab_file)

    def check(self) -> None:
        super().check()
        require(
            not (self.extends and self.given("vocab_size")),
            "--vocab_size is for a new vocabulary. To extend one, give --num_new_pieces.",
        )
        require(
            self.extends or not self.given("num_new_pieces"),
            "--num_new_pieces needs a vocabulary to extend. "
            "Give --init_checkpoint or --vocab_file.",
        )
