"""Writes BERT's hidden states for each token of a file as JSON Lines, or a vector a line as .npy.

  extract_features.py --init_checkpoint=google-bert/bert-base-uncased \\
      --input_file=sentences.txt --output_file=features.jsonl --layers=-1,-2
  extract_features.py --init_checkpoint=sentence-transformers/all-MiniLM-L6-v2 \\
      --input_file=sentences.txt --output_file=vectors.npy --pooling=auto
"""

import itertools
import logging
import os
import re
import sys
from collections.abc import Iterator, Sequence

from official_bert import cli
from official_bert.cli import groups
from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.progress import Progress

log = logging.getLogger("official_bert")

# Lines are sorted by length within a chunk, whose hidden states are all in memory at once.
LINES_PER_CHUNK = 256
POOLED_LINES_PER_CHUNK = 4096


def writes_vectors(flags: cli.Flags) -> bool:
    return flags.output_file.lower().endswith(".npy")


def define_flags(flags: cli.FlagSet) -> None:
    flags.section("Task")
    flags.string("input_file", None, "A text a line, or a pair parted by ' ||| '.", required=True)
    flags.string(
        "output_file",
        None,
        "Gets a line of JSON for each input line, or a vector if it ends in .npy.",
        required=True,
    )
    flags.string("layers", "-1,-2,-3,-4", "Blocks whose output is written: 0 is first, -1 last.")
    flags.require(
        lambda f: re.fullmatch(r" *-?\d+ *(, *-?\d+ *)*", f.layers),
        "--layers must be whole numbers parted by commas, such as --layers=-1,-2.",
    )
    flags.integer("max_seq_length", 128, "Longer texts are truncated.", least=3)
    flags.integer("batch_size", 32, groups.PREDICTION_BATCH)
    flags.alias("predict_batch_size", "batch_size")
    flags.section("Sentence vectors (layers defaults to -1, and max_seq_length to the model's own)")
    flags.choice(
        "pooling",
        "auto",
        ["auto", "mean", "cls", "max"],
        "How tokens become one vector: mean, cls, max, or auto, which is a sentence-transformers "
        "model's own pooling and otherwise the mean.",
    )
    flags.boolean("normalize", False, "Scale vectors to length 1. A model knows its own.")
    flags.require(
        lambda f: writes_vectors(f) or not (f["pooling"].present or f["normalize"].present),
        "--pooling and --normalize write a NumPy array. Give an --output_file that ends in .npy.",
    )
    groups.model(flags, required=True)
    groups.hardware(flags, trains=False)
    flags.boolean("use_one_hot_embeddings", False, "Accepted and ignored: results are the same.")


def run(flags: cli.Flags) -> None:
    import numpy as np

    from official_bert.batching.examples import Examples
    from official_bert.batching.windows import encode_texts, report_truncation
    from official_bert.checkpoints.source import open_model
    from official_bert.cli import settings
    from official_bert.modeling import BertModel
    from official_bert.tasks.embedding import extraction as feature_files
    from official_bert.tasks.embedding.head import HiddenStates, SentenceVectors
    from official_bert.training.hardware import Hardware
    from official_bert.training.predictor import Predictor

    hardware = Hardware(settings.hardware(flags))
    model = open_model(flags.init_checkpoint).settled(settings.overrides(flags))
    config, tokenizer, length = model.require_config(), model.tokenizer(), flags.max_seq_length
    known, chosen_layers = model.metadata, flags.layers
    pooling = known.pooling if flags.pooling == "auto" else flags.pooling
    normalize = cli.given(flags, "normalize", known.normalize)
    if pools := writes_vectors(flags):
        own_length = known.max_seq_length or config.max_position_embeddings
        length = cli.given(flags, "max_seq_length", own_length)
        chosen_layers = cli.given(flags, "layers", "-1")
    model.check_input(length)
    if pools and pooling == "cls":
        model.require_both_directions("--pooling=cls", "Use --pooling=mean.")
    layers, depth = [int(layer) for layer in chosen_layers.split(",")], config.num_hidden_layers
    if not all(-depth <= layer < depth for layer in layers):
        raise BertError(
            f"--layers={flags.layers}, but the model has {depth} layers. "
            f"Use numbers from {-depth} to {depth - 1}."
        )
    if files.same_path(flags.input_file, flags.output_file):
        raise BertError(f"{flags.output_file} is the input file. Choose another --output_file.")
    # Reading a file through finds its faults before the long work. A pipe can be read only once.
    is_pipe = files.is_pipe(flags.input_file)
    total = None if is_pipe else sum(1 for _ in text_files.read_lines(flags.input_file))

    with hardware.scope():
        bert = BertModel.for_loading(config)
        task = (
            SentenceVectors(bert, length, pooling, normalize, layers)
            if pools
            else HiddenStates(bert, length, layers)
        )
    model.load_into(task, may_be_new=task.idle_weights)
    predictor = Predictor(task, hardware, cli.given(flags, "batch_size"))

    def chunks(progress: Progress) -> Iterator[tuple[Examples, dict[str, np.ndarray]]]:
        unread, done, truncated = feature_files.read_texts(flags.input_file), 0, 0
        size = POOLED_LINES_PER_CHUNK if pools else LINES_PER_CHUNK
        while chunk := list(itertools.islice(unread, size)):
            examples, cut = encode_texts(tokenizer, chunk, length)
            model.check_input(length, text_pair=bool(examples.segment_ids.any()))
            yield examples, predictor.predict(examples, progress.advance)
            done, truncated = done + len(chunk), truncated + cut
        report_truncation(flags.input_file, truncated, done, length)

    def output_lines(progress: Progress) -> Iterator[str]:
        indices = itertools.count()
        for examples, outputs in chunks(progress):
            for start, end in itertools.pairwise(examples.offsets):
                tokens = tokenizer.convert_ids_to_tokens(examples.token_ids[start:end].tolist())
                states = outputs["hidden_states"][start:end]
                yield feature_files.feature_line(next(indices), tokens, layers, states)

    with Progress("Extracting", total, "lines") as progress:
        output_file = flags.output_file if hardware.is_chief else os.devnull
        if pools:
            vectors = (outputs["vectors"] for _, outputs in chunks(progress))
            feature_files.write_vectors(output_file, vectors, len(layers) * config.hidden_size)
        else:
            text_files.write_lines(output_file, output_lines(progress))
    log.info(f"Wrote {flags.output_file}")


def main(arguments: Sequence[str] | None = None) -> int:
    return cli.run_script(__doc__, define_flags, run, arguments)


if __name__ == "__main__":
    sys.exit(main())
