"""Writes BERT's hidden states for every token of every line of a file, as JSON Lines.

  extract_features.py --init_checkpoint=google-bert/bert-base-uncased \\
      --input_file=sentences.txt --output_file=features.jsonl --layers=-1,-2
"""

import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence

from official_bert import cli, files, text_files
from official_bert.cli import groups
from official_bert.errors import BertError
from official_bert.progress import Progress

log = logging.getLogger("official_bert")

# Lines are sorted by length within a chunk, whose hidden states are all in memory at once.
LINES_PER_CHUNK = 256


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    flags.string("input_file", None, "A text a line, or a pair parted by ' ||| '.", required=True)
    flags.string("output_file", None, "Gets one line of JSON for each input line.", required=True)
    flags.string("layers", "-1,-2,-3,-4", "Blocks whose output is written: 0 is first, -1 last.")
    flags.require(
        lambda f: re.fullmatch(r" *-?\d+ *(, *-?\d+ *)*", f.layers),
        "--layers must be whole numbers parted by commas, such as --layers=-1,-2.",
    )
    flags.integer("max_seq_length", 128, "Longer texts are truncated.", least=3)
    flags.integer("batch_size", 32, groups.PREDICTION_BATCH)
    groups.model(flags, required=True)
    groups.hardware(flags, trains=False)
    flags.boolean("use_one_hot_embeddings", False, "Accepted and ignored: results are the same.")


def run(flags: cli.Flags) -> None:
    from official_bert.checkpoints.source import open_model
    from official_bert.cli import settings
    from official_bert.data import feature_files, texts
    from official_bert.modeling import BertModel
    from official_bert.tasks.features import HiddenStates
    from official_bert.training.hardware import Hardware
    from official_bert.training.predictor import Predictor

    hardware = Hardware(settings.hardware(flags))
    model = open_model(flags.init_checkpoint).settled(settings.overrides(flags))
    config, tokenizer, length = model.require_config(), model.tokenizer(), flags.max_seq_length
    model.check_input(length)
    layers, depth = [int(layer) for layer in flags.layers.split(",")], config.num_hidden_layers
    if not all(-depth <= layer < depth for layer in layers):
        raise BertError(
            f"--layers={flags.layers}, but the model has {depth} layers. "
            f"Use numbers from {-depth} to {depth - 1}."
        )
    if files.same_path(flags.input_file, flags.output_file):
        raise BertError(f"{flags.output_file} is the input file. Choose another --output_file.")
    # Reading a file through finds its faults before the long work. A pipe can be read only once.
    is_pipe = os.path.exists(flags.input_file) and not os.path.isfile(flags.input_file)
    total = None if is_pipe else sum(1 for _ in text_files.read_lines(flags.input_file))

    with hardware.scope():
        task = HiddenStates(BertModel(config), length, layers)
    model.load_into(task, may_be_new=task.idle_weights)
    predictor = Predictor(task, hardware, cli.given(flags, "batch_size"))

    def output_lines(progress: Progress) -> Iterator[str]:
        unread, done, truncated = feature_files.read_texts(flags.input_file), 0, 0
        while chunk := list(itertools.islice(unread, LINES_PER_CHUNK)):
            examples, cut = texts.encode_texts(tokenizer, chunk, length)
            states = predictor.predict(examples, progress.advance)["hidden_states"]
            for index, (start, end) in enumerate(itertools.pairwise(examples.offsets), done):
                tokens = tokenizer.convert_ids_to_tokens(examples.token_ids[start:end].tolist())
                yield feature_files.feature_line(index, tokens, layers, states[start:end])
            done, truncated = done + len(chunk), truncated + cut
        texts.report_truncation(flags.input_file, truncated, done, length)

    with Progress("Extracting", total, "lines") as progress:
        output_file = flags.output_file if hardware.is_chief else os.devnull
        text_files.write_lines(output_file, output_lines(progress))
    log.info(f"Wrote {flags.output_file}")


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
