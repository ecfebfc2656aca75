"""Turns raw text into pretraining records for run_pretraining.py.

  create_pretraining_data.py --init_checkpoint=google-bert/bert-base-uncased \\
      --input_file='corpus/*' --output_file=records/train --num_shards=8 \\
      --held_out_file=records/held_out

If it is stopped, the same command goes on from where it was.
"""

import sys
from collections.abc import Sequence

from official_bert import cli
from official_bert.cli import objectives
from official_bert.cli.corpus import define_corpus_flags, find_corpus, load_tokenizer
from official_bert.corpus import options, outputs


def define_flags(flags: cli.FlagSet) -> None:
    define_corpus_flags(flags)

    flags.section("Vocabulary")
    flags.string("vocab_file", None, "vocab.txt or tokenizer.json. Default: init_checkpoint's.")
    flags.string("init_checkpoint", None, "A model or hub name to take vocabulary and casing from.")
    flags.boolean("do_lower_case", True, "Lower-case text. Optional: the vocabulary shows it.")
    flags.boolean("allow_casing_mismatch", False, "Obey --do_lower_case whatever the vocabulary.")
    flags.require(
        lambda f: f.vocab_file or f.init_checkpoint, "Missing --vocab_file or --init_checkpoint."
    )

    flags.section("Records")
    objectives.define_objective_flag(flags, "Only bert and no_next_sentence are masked here.")
    flags.integer("max_seq_length", 128, "Tokens in a record.", least=options.MIN_SEQ_LENGTH)
    flags.integer("max_predictions_per_seq", 20, "The most tokens to predict in a record.")
    flags.require(
        lambda f: max(f.max_seq_length, f.max_predictions_per_seq) <= options.MAX_SEQ_LENGTH,
        f"--max_seq_length and --max_predictions_per_seq go up to {options.MAX_SEQ_LENGTH:,}.",
    )
    flags.number("masked_lm_prob", 0.15, "The share of tokens to predict.", most=1)
    flags.boolean("do_whole_word_mask", False, "Predict all the pieces of a word, or none.")
    flags.number("short_seq_prob", 0.1, "The chance of aiming at a shorter record.", most=1)
    flags.integer("dupe_factor", 10, "Passes over the corpus, each with new pairs and masks.")
    flags.integer("random_seed", 12345, "Decides the pairs, the masks and the order.", least=None)
    flags.alias("seed", "random_seed")
    flags.boolean("masked_lm_only", False, "One text a record, and no next-sentence label.")
    flags.choice(
        "pack_documents",
        options.AUTO,
        options.PACKING,
        "Whether a text runs on into the next document: always, never, or auto, which is with "
        "--masked_lm_only, and at lengths above 128 if the documents are short.",
    )

    flags.section("Output")
    flags.string("output_file", None, "Record files, parted by commas.", True)
    flags.integer("num_shards", None, "Write this many files, named <output_file>-00000-of-00008.")
    flags.require(
        lambda f: (f.num_shards or 0) <= outputs.MAX_SHARDS,
        f"--num_shards goes up to {outputs.MAX_SHARDS:,}.",
    )
    flags.string("held_out_file", None, "For records of documents that are kept out of training.")
    flags.number("held_out_fraction", 0.01, "The share of documents to hold out.")
    flags.require(
        lambda f: 0 < f.held_out_fraction < 1, "--held_out_fraction must be between 0 and 1."
    )
    flags.require(
        lambda f: f.held_out_file or not f["held_out_fraction"].present,
        "--held_out_fraction needs --held_out_file.",
    )

    flags.section("Large jobs")
    flags.integer("num_jobs", 1, "Machines that run this command, each for a share of the files.")
    flags.integer("job_index", 0, "Which of those machines this is, from 0.", least=0)
    flags.require(lambda f: f.job_index < f.num_jobs, "--job_index must be below --num_jobs.")
    flags.string("work_dir", None, "A local folder for unfinished work. Default: the output's.")


def run(flags: cli.Flags) -> None:
    from official_bert.corpus import pipeline, workers

    corpus = find_corpus(flags)
    record_options = options.RecordOptions(
        max_seq_length=flags.max_seq_length,
        max_predictions_per_seq=flags.max_predictions_per_seq,
        masked_lm_prob=flags.masked_lm_prob,
        whole_word_mask=flags.do_whole_word_mask,
        short_seq_prob=flags.short_seq_prob,
        dupe_factor=flags.dupe_factor,
        seed=flags.random_seed,
        masked_lm_only=flags.masked_lm_only,
        pack_documents=flags.pack_documents,
        held_out_fraction=flags.held_out_fraction if flags.held_out_file else 0.0,
    )
    record_options = objectives.adapt_record_options(flags, record_options)
    targets = outputs.Outputs(
        training=outputs.shard_paths(flags.output_file, flags.num_shards),
        held_out=flags.held_out_file,
        num_jobs=flags.num_jobs,
        job_index=flags.job_index,
        work_dir=flags.work_dir,
    )
    passes = record_options.dupe_factor
    num_workers = flags.num_workers or workers.default_count(corpus.paths, passes)
    tokenizer = load_tokenizer(flags, text_pair=not record_options.masked_lm_only)
    pipeline.create_records(corpus, tokenizer, record_options, targets, num_workers)


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments, uses_tensorflow=False)


if __name__ == "__main__":
    sys.exit(main())
