"""Learns a WordPiece vocabulary from a corpus, or extends a model's own.

  create_vocab.py --input_file='corpus/*' --output_file=vocab.txt --vocab_size=30000

  create_vocab.py --input_file='corpus/*' --output_file=vocab.txt --num_new_pieces=2000 \\
      --init_checkpoint=google-bert/bert-base-uncased

Train with an extended vocabulary by giving --vocab_file=vocab.txt --grow_embeddings.
"""

import logging
import sys
from collections.abc import Sequence

from official_bert import cli
from official_bert.cli.corpus import define_corpus_flags, find_corpus, load_tokenizer
from official_bert.errors import BertError
from official_bert.process import import_tensorflow_quietly
from official_bert.tokenization import FullTokenizer, Tokenizer
from official_bert.tokenization.plain_wordpiece import plain_wordpiece

log = logging.getLogger("official_bert")


def _extends(flags: cli.Flags) -> bool:
    return bool(flags.init_checkpoint or flags.vocab_file)


def define_flags(flags: cli.FlagSet) -> None:
    define_corpus_flags(flags)

    flags.section("A new vocabulary")
    flags.string("output_file", None, "The vocabulary to write, one piece a line.", True)
    flags.integer("vocab_size", 30000, "Entries, special tokens included.", least=50)
    flags.boolean("do_lower_case", True, "Lower-case text and strip accents.")

    flags.section("Extending a vocabulary")
    flags.string("init_checkpoint", None, "The model or hub name whose vocabulary to extend.")
    flags.string("vocab_file", None, "The vocabulary to extend. Default: init_checkpoint's.")
    flags.integer("num_new_pieces", 1000, "Entries to add after the existing ones.")
    flags.boolean("allow_casing_mismatch", False, "Obey --do_lower_case whatever the vocabulary.")
    flags.require(
        lambda f: not (_extends(f) and f["vocab_size"].present),
        "--vocab_size is for a new vocabulary. To extend one, give --num_new_pieces.",
    )
    flags.require(
        lambda f: _extends(f) or not f["num_new_pieces"].present,
        "--num_new_pieces needs a vocabulary to extend. Give --init_checkpoint or --vocab_file.",
    )


def _extensible(tokenizer: Tokenizer) -> FullTokenizer:
    if (plain := plain_wordpiece(tokenizer)) is None:
        raise BertError(
            f"{tokenizer.vocabulary.path} cannot be extended: only a WordPiece vocabulary with "
            "BERT's settings can. Use it as it is, or learn a new vocabulary."
        )
    if plain.added_tokens:
        log.warning("The model's added tokens keep their ids, but become ordinary pieces.")
    return plain.tokenizer


def run(flags: cli.Flags) -> None:
    from official_bert.corpus import outputs, workers
    from official_bert.corpus import vocabulary_learning as learning
    from official_bert.corpus.word_counts import count_words

    corpus, output_file = find_corpus(flags), flags.output_file
    base = _extensible(load_tokenizer(flags)) if _extends(flags) else None
    outputs.prepare_targets(
        [output_file], [*corpus.paths, *([base.vocabulary.path] if base else [])]
    )
    lower_case = base.do_lower_case if base else flags.do_lower_case
    counts = count_words(
        corpus, lower_case, flags.num_workers or workers.default_count(corpus.paths)
    )

    import_tensorflow_quietly()  # for the learner
    if base:
        log.info(f"Before: {learning.describe_fit(base, counts)}.")
        vocabulary = learning.extend_vocabulary(base, counts, flags.num_new_pieces)
    else:
        vocabulary = learning.learn_vocabulary(counts, flags.vocab_size, lower_case)
    vocabulary.save(output_file)
    fit = learning.describe_fit(FullTokenizer(vocabulary, lower_case), counts)
    log.info(f"Wrote {output_file}: {fit}.")

    advice = f"--vocab_file={output_file}"
    if vocabulary.looks_uncased() is (not lower_case) and not flags.init_checkpoint:
        # Scripts tell the casing from the entries, and these would mislead them.
        advice += f" --do_lower_case={lower_case} --allow_casing_mismatch"
    training = "--grow_embeddings" if base else f"a config whose vocab_size is {len(vocabulary)}"
    log.info(f"Make records with {advice}, and train with the same and {training}.")


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments, uses_tensorflow=False)


if __name__ == "__main__":
    sys.exit(main())
