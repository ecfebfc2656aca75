"""`extract_features.py`: hidden states as JSON Lines, or sentence vectors as a NumPy array."""

import io
import itertools
import json
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from official_bert.batching.examples import Examples
from official_bert.batching.windows import report_truncation
from official_bert.checkpoints import sentence_model
from official_bert.checkpoints.source import Overrides, open_model
from official_bert.errors import log, require
from official_bert.io import files, text_files
from official_bert.modeling import BertModel
from official_bert.modeling.heads import HiddenStates, Network
from official_bert.progress import Progress
from official_bert.tasks.base import load_network
from official_bert.tasks.embedding.settings import FeatureSettings
from official_bert.tasks.embedding.texts import open_texts
from official_bert.training.hardware import Hardware
from official_bert.training.predictor import Predictor

# Lines are sorted by length within a chunk, whose hidden states are all in memory at once.
_LINES_PER_CHUNK = 256
_POOLED_LINES_PER_CHUNK = 4096


def feature_line(
    index: int, tokens: Sequence[str], layers: Sequence[int], states: np.ndarray
) -> str:
    """`states` is [tokens, layers, hidden]."""
    features = []
    for token, vectors in zip(tokens, states.astype(np.float64).round(6).tolist(), strict=True):
        values = [{"index": i, "values": v} for i, v in zip(layers, vectors, strict=True)]
        features.append({"token": token, "layers": values})
    return json.dumps({"linex_index": index, "features": features})  # the 2018 spelling


def write_vectors(path: str, chunks: Iterable[np.ndarray], size: int) -> None:
    """Streams [N, size] chunks into one float32 `.npy` file, which appears whole or not at all."""
    with files.replacing(path) as scratch:
        if not files.is_url(path):
            return _write_npy(scratch, chunks, size)
        # An object store cannot go back to the header.
        with tempfile.TemporaryDirectory() as folder:
            _write_npy(local := os.path.join(folder, "vectors.npy"), chunks, size)
            files.upload(local, scratch)


def _write_npy(path: str, chunks: Iterable[np.ndarray], size: int) -> None:
    def header(rows: int) -> bytes:  # NumPy pads it to one length for any number of rows
        fields = {"descr": "<f4", "fortran_order": False, "shape": (rows, size)}
        np.lib.format.write_array_header_1_0(buffer := io.BytesIO(), fields)
        return buffer.getvalue()

    with open(path, "wb") as stream:
        stream.write(header(rows := 0))
        for chunk in chunks:
            stream.write(chunk.astype("<f4").tobytes())
            rows += len(chunk)
        stream.seek(0)
        stream.write(header(rows))


def extract_features(settings: FeatureSettings) -> None:
    hardware, path, pools = Hardware(settings), settings.input_file, settings.writes_vectors
    model = open_model(settings.init_checkpoint).resolved(Overrides.of(settings))
    config, tokenizer, own = model.require_config(), model.tokenizer(), model.metadata
    length, chosen_layers = settings.max_seq_length, settings.layers
    pooling = own.pooling if settings.pooling == "auto" else settings.pooling
    if pools:
        own_length = model.embed_length or own.max_seq_length or config.max_position_embeddings
        length = settings.given("max_seq_length", own_length)
        chosen_layers = settings.given("layers", "-1")
    model.check_input(length)
    if pools:  # another pooling than the model's own leaves out its later steps too
        model = model.with_metadata(
            pooling=pooling, normalize=settings.given("normalize", own.normalize)
        )
        sentence_model.check(model.metadata, model.shapes)
    prompt = sentence_model.prompt_of(own, settings.prompt_name) if pools else ""
    if pools and pooling == "cls":
        model.require_both_directions("--pooling=cls", "Use --pooling=mean.")
    layers, depth = [int(layer) for layer in chosen_layers.split(",")], config.num_hidden_layers
    require(
        all(-depth <= layer < depth for layer in layers),
        f"--layers={settings.layers}, but the model has {depth} layers. "
        f"Use numbers from {-depth} to {depth - 1}.",
    )
    require(
        not files.same_path(path, settings.output_file),
        f"{settings.output_file} is the input file. Choose another --output_file.",
    )
    read_texts, total = open_texts(settings)

    def build(encoder: BertModel) -> Network:
        if not pools:
            return HiddenStates(encoder, length, layers)
        return sentence_model.network(encoder, length, model, layers)

    with hardware.scope():
        network = load_network(model, build)
    predictor = Predictor(network, hardware, settings.given("batch_size"))

    def chunks() -> Iterator[tuple[Examples, dict[str, np.ndarray]]]:
        unread, done, truncated = read_texts(), 0, 0
        size = _POOLED_LINES_PER_CHUNK if pools else _LINES_PER_CHUNK
        with Progress("Extracting", total, "texts") as progress:
            while chunk := list(itertools.islice(unread, size)):
                examples, shortened = sentence_model.encode_pairs(
                    tokenizer, chunk, length, own, prompt
                )
                model.check_input(length, text_pair=bool(examples.segment_ids.any()))
                yield examples, predictor.predict(examples, progress.update)
                done, truncated = done + len(chunk), truncated + shortened
            report_truncation(path, truncated, done, length)

    def output_lines() -> Iterator[str]:
        indices = itertools.count()
        for examples, outputs in chunks():
            for start, end in itertools.pairwise(examples.offsets):
                tokens = tokenizer.convert_ids_to_tokens(examples.token_ids[start:end].tolist())
                states = outputs["hidden_states"][start:end]
                yield feature_line(next(indices), tokens, layers, states)

    output_file = settings.output_file if hardware.is_chief else os.devnull
    if pools:
        size = network.size
        if own.truncate_dim and pooling == own.pooling and layers in ([-1], [depth - 1]):
            size = min(size, own.truncate_dim)  # it holds only for the model's own kind of vector
        write_vectors(output_file, (outputs["vectors"][:, :size] for _, outputs in chunks()), size)
    else:
        text_files.write_lines(output_file, output_lines())
    log.info(f"Wrote {settings.output_file}")
