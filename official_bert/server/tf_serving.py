"""TF Serving's REST protocol: predict in row and column form, status and metadata."""

import base64
from typing import Any

import numpy as np
import pydantic
from fastapi import APIRouter, HTTPException, Request, Response

from official_bert.errors import BertError, require
from official_bert.server.batching import Row
from official_bert.server.service import Service, documented, json_response
from official_bert.server.signatures import ANY, DEFAULT, INT, STRING, TEXT, Signature, Tensor

MAX_PADDING = 2_000_000  # entries of one output, as in a tagger's export


class PredictRequest(pydantic.BaseModel):
    """Give instances or inputs. The model's metadata names its inputs."""

    model_config = {"json_schema_extra": {"examples": [{"instances": [{"text": "A fine film."}]}]}}

    signature_name: str = pydantic.Field(
        "", description="One that the metadata lists, such as text or ids."
    )
    instances: list[Any] | None = pydantic.Field(
        None, description="Row form: an object of named inputs for each row, or the only input."
    )
    inputs: Any = pydantic.Field(
        None, description="Column form: an object with a list for each input, or the only list."
    )


def _is_binary(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and type(value.get("b64")) is str


def _is_named(value: Any) -> bool:
    return type(value) is dict and not _is_binary(value)


def _value(value: Any, dtype: str, rank: int, place: str) -> Any:
    """Checked against its tensor. Bytes that are no UTF-8 become U+FFFD, as in the export."""
    if dtype == ANY or (not rank and dtype == STRING and type(value) is str):
        return value
    if rank and type(value) is list:
        if rank == 1 and dtype == INT:
            are_ids = all(type(one) is int and abs(one) < 1 << 31 for one in value)
            require(are_ids, f"{place} must hold whole numbers that fit int32.")
            return value
        items = [_value(one, dtype, rank - 1, f"{place}[{i}]") for i, one in enumerate(value)]
        is_dense = rank == 1 or len(set(map(len, items))) == 1
        require(is_dense, f"{place} must hold lists of one length.")
        return items
    if not rank and _is_binary(value):
        try:
            encoded = "".join(value["b64"].split()).rstrip("=")
            padded = encoded + "=" * (-len(encoded) % 4)
            return base64.b64decode(padded, validate=True).decode(errors="replace")
        except ValueError:
            raise BertError(f"{place} is not base64.") from None
    found = "null" if value is None else type(value).__name__.replace("dict", "object")
    raise BertError(f"{place} must be a {'list' if rank else 'string'}, not {found}.")


def _named(given: Any, inputs: dict[str, Tensor], place: str) -> dict[str, Any]:
    """The name of the only input may be left out."""
    required = [name for name, tensor in inputs.items() if tensor.default is None]
    if not _is_named(given):
        require(len(required) == 1, f"{place} must be an object with {' and '.join(required)}.")
        return {required[0]: given}
    for name in required:
        require(name in given, f"{place} has no {name}. The inputs are {', '.join(inputs)}.")
    return given


def _row(given: dict[str, Any], inputs: dict[str, Tensor], place: str) -> Row:
    """`place` has {} for an input's name."""
    return {
        name: _value(given.get(name, default), dtype, len(shape), place.format(name))
        for name, (dtype, shape, default) in inputs.items()
    }


def _rows_of_instances(service: Service, instances: list[Any], inputs: Any) -> list[Row]:
    require(instances, "instances is empty. Give at least one.")
    service.check_count(len(instances))
    rows = []
    for index, instance in enumerate(instances):
        given = _named(instance, inputs, place := f"instances[{index}]")
        for name in given.keys() - inputs.keys():
            raise BertError(f"{place} has {name[:40]!r}, but the inputs are {', '.join(inputs)}.")
        rows.append(_row(given, inputs, place + ".{}"))
    return rows


def _rows_of_columns(service: Service, given: Any, inputs: dict[str, Tensor]) -> list[Row]:
    """As in TF Serving, a column that is no input is ignored."""
    named = _named(given, inputs, "inputs")
    columns = {name: named[name] for name in inputs if name in named}
    for name, column in columns.items():
        require(type(column) is list, f"inputs.{name} must be a list, with an entry for each row.")
        service.check_count(len(column))
    is_aligned = len(set(map(len, columns.values()))) == 1
    require(is_aligned, f"{' and '.join(columns)} must have the same number of rows.")
    return [
        _row(dict(zip(columns, cells, strict=True)), inputs, f"inputs.{{}}[{index}]")
        for index, cells in enumerate(zip(*columns.values(), strict=True))
    ]


def _padded(column: list[Any], tensor: Tensor) -> list[Any]:
    """The rows of a tensor are equally wide, so short ones end in zeros or empty strings."""
    if not tensor.shape or tensor.shape[0] >= 0:
        return column
    width = max([1, *map(len, column)])
    require(
        width * len(column) - sum(map(len, column)) <= MAX_PADDING,
        f"The answer would be padded with over {MAX_PADDING:,} empty entries, since each row gets "
        "as many as the widest. Send long texts in a request of their own.",
    )
    dtype = {STRING: str, INT: int}.get(tensor.dtype, float)
    blank = np.zeros(tensor.shape[1:], dtype).tolist()
    return [row + [blank] * (width - len(row)) for row in column]


def _response(answers: list[Row], outputs: dict[str, Tensor], in_rows: bool) -> dict[str, Any]:
    """The only output has no name."""
    columns = {name: _padded([a[name] for a in answers], one) for name, one in outputs.items()}
    if len(columns) == 1:
        return {"predictions" if in_rows else "outputs": next(iter(columns.values()))}
    if not in_rows:
        return {"outputs": columns}
    rows = zip(*columns.values(), strict=True)
    return {"predictions": [dict(zip(columns, row, strict=True)) for row in rows]}


def _signature(service: Service, body: PredictRequest) -> Signature:
    name, known = body.signature_name or DEFAULT, service.signatures
    require(name in known, f"There is no signature {name[:40]!r}. Use one of {', '.join(known)}.")
    # Where the export's default takes ids, this one also takes raw text.
    first = body.instances[0] if body.instances else body.inputs
    has_own_inputs = _is_named(first) and first.keys() & known[name].inputs.keys()
    return known[TEXT if name == DEFAULT and not has_own_inputs else name]


def _signature_def(signature: Signature) -> dict[str, Any]:
    """A `SignatureDef` as protobuf writes it in JSON, where an int64 is a string."""

    def described(tensors: dict[str, Tensor]) -> dict[str, Any]:
        return {
            name: {
                "dtype": tensor.dtype,
                "tensor_shape": {
                    "dim": [{"size": str(size), "name": ""} for size in (-1, *tensor.shape)],
                    "unknown_rank": False,
                },
                "name": f"{name}:0",
            }
            for name, tensor in tensors.items()
            if tensor.default is None
        }

    return {
        "inputs": described(signature.inputs),
        "outputs": described(signature.outputs),
        "method_name": "tensorflow/serving/predict",
        "defaults": {},
    }


def routes(service: Service) -> APIRouter:
    router = APIRouter(tags=["TF Serving"])
    name, version = service.settings.model_name, str(service.settings.model_version)

    async def predict(request: Request) -> Response:
        """Answers for the model's task: `predictions` for instances, and `outputs` for inputs."""
        body = await service.read(request, PredictRequest)
        in_rows = body.instances is not None
        require(in_rows == (body.inputs is None), "Give either instances or inputs.")
        signature = _signature(service, body)
        if body.instances is not None:
            rows = _rows_of_instances(service, body.instances, signature.inputs)
        else:
            rows = _rows_of_columns(service, body.inputs, signature.inputs)
        answered = await service.answer(request, signature.answer, rows)
        return json_response(_response(answered.answers, signature.outputs, in_rows))

    async def status() -> Response:
        """The state is LOADING, and then AVAILABLE."""
        state = "AVAILABLE" if service.is_ready else "LOADING"
        fine = {"error_code": "OK", "error_message": ""}
        listed = {"version": version, "state": state, "status": fine}
        return json_response({"model_version_status": [listed]})

    async def metadata() -> Response:
        """The inputs and outputs of each signature."""
        service.require_ready()
        described = {key: _signature_def(one) for key, one in service.signatures.items()}
        return json_response(
            {
                "model_spec": {"name": name, "signature_name": "", "version": version},
                "metadata": {"signature_def": {"signature_def": described}},
            }
        )

    async def not_found(request: Request) -> Response:
        asked = request.path_params["rest"]
        if asked.removesuffix(":classify").removesuffix(":regress") + ":predict" in predict_paths:
            raise BertError("The signatures are for predict. Use POST with :predict.")
        raise HTTPException(
            404,
            f"Servable not found for request: {request.method} {asked[:80]}. "
            f"This server has {name}, version {version}.",
        )

    bases = name, f"{name}/versions/{version}"
    predict_paths, extra = [f"{base}:predict" for base in bases], documented(PredictRequest)
    for base in bases:
        path, shown = f"/v1/models/{base}", base == name
        router.post(f"{path}:predict", openapi_extra=extra, include_in_schema=shown)(predict)
        router.get(path, include_in_schema=shown)(status)
        router.get(f"{path}/metadata", include_in_schema=shown)(metadata)
    other = router.api_route(
        "/v1/models/{rest:path}", methods=["GET", "POST"], include_in_schema=False
    )
    other(not_found)
    return router
