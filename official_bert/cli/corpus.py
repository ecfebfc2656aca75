"""What the scripts that read a raw corpus share."""

from official_bert import cli
from official_bert.corpus import options
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.process import import_tensorflow_quietly
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.library import make_tokenizer
from official_bert.tokenization.tokenizer_files import replaced_vocabulary
from official_bert.tokenization.vocabulary import resolve_casing


def define_corpus_flags(flags: cli.FlagSet) -> None:
    flags.section("Corpus")
    flags.string("input_file", None, "Text files: paths and globs, parted by commas.", True)
    flags.choice("input_format", options.AUTO, options.FORMATS, options.FORMAT_HELP)
    flags.string("text_column", "text", "The JSON Lines fields that hold text, parted by commas.")
    flags.string("language", "en", "The language code whose rules split paragraphs into sentences.")
    flags.integer("num_workers", None, "Processes on this machine. Default: one for each core.")


def find_corpus(flags: cli.Flags) -> options.Corpus:
    if any(files.is_url(str(flags[name].value)) for name in flags):
        import_tensorflow_quietly()  # it opens the URLs
    fields = tuple(map(str.strip, flags.text_column.split(",")))
    paths = tuple(files.expand(flags.input_file))
    return options.Corpus(paths, flags.input_format, fields, flags.language)


def load_tokenizer(flags: cli.Flags, text_pair: bool = False) -> Tokenizer:
    """`text_pair` refuses an `--init_checkpoint` that cannot take pairs."""
    model, vocabulary, recorded = None, None, None
    if flags.init_checkpoint:
        import_tensorflow_quietly()
        from official_bert.checkpoints.source import open_model

        model = open_model(flags.init_checkpoint)
        vocabulary, recorded = model.vocabulary, model.metadata.do_lower_case
        if model.config and "max_seq_length" in flags:
            model.check_input(flags.max_seq_length, text_pair)
    if flags.vocab_file:
        vocabulary = replaced_vocabulary(vocabulary, flags.vocab_file)
    if vocabulary is None:
        raise BertError(f"{flags.init_checkpoint} has no vocab.txt. Give --vocab_file.")
    requested = cli.given(flags, "do_lower_case")
    lower_case = resolve_casing(vocabulary, requested, recorded, flags.allow_casing_mismatch)
    tokenizer = make_tokenizer(vocabulary, lower_case)
    return model.fitted(tokenizer) if model else tokenizer
