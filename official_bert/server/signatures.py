"""A loaded model's signatures, with the names and shapes that its `serving` export has.

A task that is not in `_BY_TASK` is served too. Its inputs are the parameters of its model's
`__call__`, and its outputs are what that returns.
"""

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import scipy.special

from official_bert.batching.examples import Examples
from official_bert.checkpoints.sentence_model import DOCUMENT, QUERY
from official_bert.errors import require
from official_bert.server.batching import Method, Row
from official_bert.tokenization.library import plain_wordpiece

if TYPE_CHECKING:
    from official_bert.tasks.model import Model

DEFAULT, TEXT, IDS = "serving_default", "text", "ids"
STRING, INT, FLOAT, ANY = "DT_STRING", "DT_INT32", "DT_FLOAT", "DT_VARIANT"
ID_INPUTS = ("input_word_ids", "input_mask", "input_type_ids")

_SAMPLE = "[MASK]."  # too short to set off the warning of unknown pieces
_MARKED_SAMPLE = {"text": "<e1>a</e1> <e2>a</e2>", "text_b": ""}
_MASKED_SCORE = -10000.0  # a span's logit at padding, as in the export
_CANDIDATES = 5  # for a mask


class Tensor(NamedTuple):
    """One row of an input or output. A size of -1 differs between requests."""

    dtype: str
    shape: tuple[int, ...] = ()
    default: Any = None  # for an input that may be left out


class Signature(NamedTuple):
    """`answer` gives a dict for each row, with at least the keys of `outputs`."""

    inputs: dict[str, Tensor]
    outputs: dict[str, Tensor]
    answer: Method


_TEXT = {"text": Tensor(STRING)}


def _calling(function: Callable[..., Any], to_outputs: Callable[[Any], Row] = dict) -> Method:
    """For a function that takes a list for each input, as a keyword."""

    def answer(rows: list[Row]) -> list[Row]:
        columns = {name: [row[name] for row in rows] for name in rows[0]}
        return list(map(to_outputs, function(**columns)))

    return answer


def _sequences(model: "Model", rows: list[Row], longest: int | None = None) -> Examples:
    """Rows of padded ids, each [length] or [choices, length]. A row of padding has no tokens."""
    config = model._source.require_config()
    limits = dict(zip(ID_INPUTS, (config.vocab_size, 2, config.segment_limit), strict=True))
    longest, parts = longest or config.max_position_embeddings, []
    for row in rows:
        ids, mask, segments = arrays = [np.array(row[name], np.int64, ndmin=2) for name in limits]
        is_alike = ids.shape == mask.shape == segments.shape
        require(is_alike, f"{' and '.join(ID_INPUTS)} must have the same shape.")
        require(0 < ids.shape[1] <= longest, f"A row must have 1 to {longest} ids.")
        for (name, limit), array in zip(limits.items(), arrays, strict=True):
            in_range = array.min() >= 0 and array.max() < limit
            require(in_range, f"{name} must be from 0 to {limit - 1}.")
        # Padding is dropped, which would move later tokens. Only XLNet's positions are relative.
        may_drop = model.tokenizer.template.cls_last or (np.diff(mask) <= 0).all()
        require(
            mask.any() and may_drop, "input_mask must be ones, and then zeros. Pad on the right."
        )
        parts.append(Examples.from_padded(ids, mask, segments, {}))
    return Examples.concatenate(parts)


def _from_ids(outputs: dict[str, Tensor], answer: Method, rank: int = 1) -> Signature:
    return Signature(dict.fromkeys(ID_INPUTS, Tensor(INT, (-1,) * rank)), outputs, answer)


def _token_logits(model: "Model", *names: str, shape: Any = (), padding: float = 0) -> Signature:
    """Each output is as long as the row's ids."""

    def answer(rows: list[Row]) -> list[Row]:
        examples = _sequences(model, rows)
        outputs, answers = model._predictor(examples), []
        for row, first, length in zip(rows, examples.offsets, examples.lengths, strict=False):
            is_real = np.array(row[ID_INPUTS[1]], bool)
            padded = np.full((len(names), len(is_real), *shape), padding, np.float32)
            padded[:, is_real] = [outputs[name][first : first + length] for name in names]
            answers.append(dict(zip(names, padded.tolist(), strict=True)))
        return answers

    return _from_ids(dict.fromkeys(names, Tensor(FLOAT, (-1, *shape))), answer)


def _text_or_pair(model: "Model") -> dict[str, Tensor]:
    """A model that does not record whether it takes pairs takes either."""
    if (is_pair := model._source.metadata.text_pair) is False:
        return _TEXT
    return {**_TEXT, "text_b": Tensor(STRING, default=None if is_pair else "")}


def _scoring(
    model: Any, outputs: dict[str, Tensor], decode: Callable[[np.ndarray], Row]
) -> dict[str, Signature]:
    """`decode` takes the logits of one text."""

    def logits(text: list[str], text_b: list[str | None] | None = None) -> np.ndarray:
        return model._logits(text, text_b or [None] * len(text))

    def from_ids(rows: list[Row]) -> list[Row]:
        return list(map(decode, model._predictor(_sequences(model, rows))["logits"]))

    text = Signature(_text_or_pair(model), outputs, _calling(logits, decode))
    return {TEXT: text, IDS: _from_ids(outputs, from_ids)}


def _classification(model: Any) -> dict[str, Signature]:
    def decode(logits: np.ndarray) -> Row:
        probabilities = scipy.special.softmax(logits)
        is_sure = probabilities.max() >= (model._task.threshold or 0)
        label = model.labels[logits.argmax()] if is_sure else ""
        return {"label": label, "probabilities": probabilities.tolist()}

    outputs = {"label": Tensor(STRING), "probabilities": Tensor(FLOAT, (len(model.labels),))}
    return _scoring(model, outputs, decode)


def _multi_label(model: Any) -> dict[str, Signature]:
    def decode(logits: np.ndarray) -> Row:
        labels = np.where(logits > 0, model.labels, "").tolist()
        return {"labels": labels, "probabilities": scipy.special.expit(logits).tolist()}

    shape = (len(model.labels),)
    outputs = {"labels": Tensor(STRING, shape), "probabilities": Tensor(FLOAT, shape)}
    return _scoring(model, outputs, decode)


def _regression(model: "Model") -> dict[str, Signature]:
    return _scoring(model, {"score": Tensor(FLOAT)}, lambda logits: {"score": float(logits[0])})


def _question_answering(model: "Model") -> dict[str, Signature]:
    inputs = {"question": Tensor(STRING), "context": Tensor(STRING)}
    dtypes = {"answer": STRING, "start": INT, "end": INT, "score": FLOAT}
    outputs = {name: Tensor(dtype) for name, dtype in dtypes.items()}
    return {
        TEXT: Signature(inputs, outputs, _calling(model)),
        IDS: _token_logits(model, "start_logits", "end_logits", padding=_MASKED_SCORE),
    }


def _listing(model: "Model", fields: dict[str, Tensor], to_fields: Any = dict) -> Signature:
    """For a model that finds several things in a text: their `count`, and a list for each field."""

    def to_outputs(things: list[Row]) -> Row:
        rows = list(map(to_fields, things))
        return {"count": len(rows), **{name: [row[name] for row in rows] for name in fields}}

    lists = {name: Tensor(one.dtype, (-1, *one.shape)) for name, one in fields.items()}
    return Signature(_TEXT, {"count": Tensor(INT), **lists}, _calling(model, to_outputs))


def _tagging(model: Any) -> dict[str, Signature]:
    dtypes = {"text": STRING, "label": STRING, "start": INT, "end": INT, "score": FLOAT}
    return {
        TEXT: _listing(model, {name: Tensor(dtype) for name, dtype in dtypes.items()}),
        IDS: _token_logits(model, "logits", shape=(len(model._task.labels),)),
    }


def _mask_filling(model: "Model") -> dict[str, Signature]:
    def to_fields(mask: Row) -> Row:
        likeliest = mask["probabilities"]
        return {**mask, "candidates": [*likeliest], "probabilities": [*likeliest.values()]}

    each = (_CANDIDATES,)
    fields = {"candidates": Tensor(STRING, each), "probabilities": Tensor(FLOAT, each)}
    return {TEXT: _listing(model, {"token": Tensor(STRING), **fields}, to_fields)}


def _multiple_choice(model: Any) -> dict[str, Signature]:
    def from_text(rows: list[Row]) -> list[Row]:
        """An empty choice is padding. It keeps its place, with no probability."""
        places = [np.flatnonzero([bool(choice) for choice in row["choices"]]) for row in rows]
        real = [[choice for choice in row["choices"] if choice] for row in rows]
        require(all(real), "A question must have at least one choice.")
        # The model wants two, and a lone choice is as certain against itself as alone.
        asked = [choices * 2 if len(choices) == 1 else choices for choices in real]
        answers = model.choose([row["context"] for row in rows], asked)
        for row, own, answer in zip(rows, places, answers, strict=True):
            probabilities = np.zeros(len(row["choices"]))
            probabilities[own] = answer["probabilities"] if len(own) > 1 else 1
            answer.update(label=int(probabilities.argmax()), probabilities=probabilities.tolist())
        return answers

    def from_ids(rows: list[Row]) -> list[Row]:
        choices = _sequences(model, rows, model.max_seq_length)
        counts = np.array([len(row[ID_INPUTS[0]]) for row in rows])
        lengths = np.zeros((len(rows), counts.max()), np.int32)
        lengths[np.arange(counts.max()) < counts[:, None]] = choices.lengths
        offsets, targets = choices.offsets[np.r_[0, counts.cumsum()]], {"choice_lengths": lengths}
        questions = Examples(choices.token_ids, choices.segment_ids, offsets, targets)
        probabilities = scipy.special.softmax(model._predictor(questions)["logits"], axis=1)
        return [
            {"label": int(own.argmax()), "probabilities": own[:count].tolist()}
            for own, count in zip(probabilities, counts, strict=True)
        ]

    inputs = {"context": Tensor(STRING), "choices": Tensor(STRING, (-1,))}
    outputs = {"label": Tensor(INT), "probabilities": Tensor(FLOAT, (-1,))}
    return {
        TEXT: Signature(inputs, {**outputs, "choice": Tensor(STRING)}, from_text),
        IDS: _from_ids(outputs, from_ids, rank=2),
    }


def _summarization(model: "Model") -> dict[str, Signature]:
    text = Signature(_TEXT, {"summary": Tensor(STRING)}, _calling(model))
    return {TEXT: text, IDS: _token_logits(model, "logits")}


def _abstractive(model: "Model") -> dict[str, Signature]:
    return {TEXT: Signature(_TEXT, {"summary": Tensor(STRING)}, _calling(model))}


def _relations(model: Any) -> dict[str, Signature]:
    def to_outputs(answer: Row) -> Row:
        return {**answer, "probabilities": [*answer["probabilities"].values()]}

    marked = {**_TEXT, "text_b": Tensor(STRING, default="")}
    outputs = {"label": Tensor(STRING), "probabilities": Tensor(FLOAT, (len(model.labels),))}
    extract = _calling(model.extract, lambda triples: {"triples": triples})
    return {
        TEXT: Signature(marked, outputs, _calling(model, to_outputs)),
        "entities": Signature(
            {**_TEXT, "entities": Tensor(ANY)}, {"triples": Tensor(ANY)}, extract
        ),
    }


def _embedding(model: "Model") -> dict[str, Signature]:
    size = len(model.embed(_SAMPLE))

    def from_ids(rows: list[Row]) -> list[Row]:
        vectors = model._task.predict(_sequences(model, rows), model._predictor)
        return [{"vector": vector} for vector in vectors.tolist()]

    outputs = {"vector": Tensor(FLOAT, (size,))}
    found = {IDS: _from_ids(outputs, from_ids)}
    for name, prompt_name in ((TEXT, None), (QUERY, QUERY), (DOCUMENT, DOCUMENT)):
        embed = functools.partial(model.embed, prompt_name=prompt_name)
        found[name] = Signature(_TEXT, outputs, _calling(embed, lambda v: {"vector": v.tolist()}))
    return found


def _any_task(model: "Model") -> dict[str, Signature]:
    """The one output is the answer itself. An input that is no text is passed on as it comes."""
    from official_bert.tasks.model import Texts

    parameters = inspect.signature(model.__call__, eval_str=True).parameters.values()
    inputs = {
        parameter.name: Tensor(STRING if parameter.annotation == Texts else ANY)
        for parameter in parameters
        if parameter.default is parameter.empty
    }
    answer = _calling(model, lambda answer: {"prediction": answer})
    return {TEXT: Signature(inputs, {"prediction": Tensor(ANY)}, answer)}


_BY_TASK: Mapping[str, Callable[[Any], dict[str, Signature]]] = {
    "classification": _classification,
    "multi_label": _multi_label,
    "regression": _regression,
    "question_answering": _question_answering,
    "tagging": _tagging,
    "multiple_choice": _multiple_choice,
    "summarization": _summarization,
    "abstractive_summarization": _abstractive,
    "relations": _relations,
    "embedding": _embedding,
    "pretraining": _mask_filling,
}


def signatures_of(model: "Model") -> dict[str, Signature]:
    """The default takes ids where the export's does: with any tokenizer but BERT's own."""
    found = _BY_TASK.get(model.task, _any_task)(model)
    takes_ids = IDS in found and plain_wordpiece(model.tokenizer) is None
    return {DEFAULT: found[IDS if takes_ids else TEXT], **found}


def warm_up(task: str, signature: Signature) -> None:
    """The first call traces the model. One that cannot answer at all stops the start."""
    if all(tensor.dtype == STRING for tensor in signature.inputs.values()):
        row = {name: [_SAMPLE] * 2 if t.shape else _SAMPLE for name, t in signature.inputs.items()}
        signature.answer([_MARKED_SAMPLE if task == "relations" else row])


def count_tokens(model: "Model", row: Row) -> int:
    """Of a row's texts before truncation, or of its ids, and of their special tokens."""
    if ID_INPUTS[1] in row:
        return max(1, int(np.sum(row[ID_INPUTS[1]])))
    texts = (text for value in row.values() for text in (value if type(value) is list else [value]))
    return 2 + sum(len(model.tokenizer.encode(text)) for text in texts if type(text) is str)
