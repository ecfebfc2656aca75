"""Runs a SavedModel as TF Serving does: through `TF_LoadSessionFromSavedModel` in the C API.

It imports nothing of this project, and works with TensorFlow 2.12 too.
"""

import contextlib
import ctypes
import functools
import glob
import os
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_void_p

import numpy as np
import tensorflow as tf
import tensorflow_text  # noqa: F401  (the server links these ops)
from tensorflow.core.protobuf import meta_graph_pb2

_STRING_BYTES = 24  # sizeof(TF_TString)


class ServerError(Exception):
    pass


class _Output(ctypes.Structure):
    _fields_ = [("operation", c_void_p), ("index", c_int)]


class _Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("length", c_size_t), ("deallocator", c_void_p)]


@functools.cache
def _library():
    return ctypes.CDLL(glob.glob(os.path.join(tf.sysconfig.get_lib(), "libtensorflow_cc.*"))[0])


def _call(name, *arguments, returns=c_void_p):
    """Bare integers are pointers."""
    prototype = ctypes.CFUNCTYPE(returns)
    arguments = [c_void_p(a) if isinstance(a, int) else a for a in arguments]
    return prototype((name, _library()))(*arguments)


@contextlib.contextmanager
def _status():
    status = _call("TF_NewStatus")
    try:
        yield status
        if _call("TF_GetCode", status, returns=c_int):
            raise ServerError(_call("TF_Message", status, returns=c_char_p).decode())
    finally:
        _call("TF_DeleteStatus", status)


def _to_tensor(values, dtype):
    is_text = dtype == tf.string
    array = np.array(values, object if is_text else dtype.as_numpy_dtype, order="C")
    size = array.size * (_STRING_BYTES if is_text else array.itemsize)
    shape = (c_int64 * array.ndim)(*array.shape)
    kind = c_int(dtype.as_datatype_enum)
    tensor = _call("TF_AllocateTensor", kind, shape, c_int(array.ndim), c_size_t(size))
    data = _call("TF_TensorData", tensor)
    if is_text:
        for index, text in enumerate(map(tf.compat.as_bytes, array.flat)):
            _call("TF_StringInit", cell := data + index * _STRING_BYTES)
            _call("TF_StringCopy", cell, text, c_size_t(len(text)))
    elif size:
        ctypes.memmove(data, array.ctypes.data, size)
    return tensor


def _to_array(tensor):
    rank = _call("TF_NumDims", tensor, returns=c_int)
    shape = [_call("TF_Dim", tensor, c_int(axis), returns=c_int64) for axis in range(rank)]
    dtype = tf.as_dtype(_call("TF_TensorType", tensor, returns=c_int))
    data, count = _call("TF_TensorData", tensor), int(np.prod(shape))
    if dtype != tf.string:
        content = ctypes.string_at(data, count * dtype.size)
        return np.frombuffer(content, dtype.as_numpy_dtype).reshape(shape)
    texts = [
        ctypes.string_at(
            _call("TF_StringGetDataPointer", cell),
            _call("TF_StringGetSize", cell, returns=c_size_t),
        ).decode()
        for cell in (data + index * _STRING_BYTES for index in range(count))
    ]
    return np.array(texts, object).reshape(shape)


class Session:
    def __init__(self, folder):
        self._graph, buffer = _call("TF_NewGraph"), _call("TF_NewBuffer")
        tags, options = (c_char_p * 1)(b"serve"), _call("TF_NewSessionOptions")
        with _status() as status:
            arguments = options, None, os.fsencode(folder), tags, c_int(1), self._graph, buffer
            self._session = _call("TF_LoadSessionFromSavedModel", *arguments, status)
        content = _Buffer.from_address(buffer)
        serialized = ctypes.string_at(content.data, content.length)
        self.signatures = meta_graph_pb2.MetaGraphDef.FromString(serialized).signature_def

    def _ports(self, tensors):
        names = [tensor.name.rpartition(":") for tensor in tensors]
        ports = [
            _Output(_call("TF_GraphOperationByName", self._graph, name.encode()), int(index))
            for name, _, index in names
        ]
        return (_Output * len(ports))(*ports)

    def __call__(self, signature="serving_default", **inputs):
        feeds, fetches = self.signatures[signature].inputs, dict(self.signatures[signature].outputs)
        given = [_to_tensor(inputs[name], tf.as_dtype(feeds[name].dtype)) for name in inputs]
        results = (c_void_p * len(fetches))()
        try:
            with _status() as status:
                _call(
                    "TF_SessionRun",
                    *(self._session, None),
                    self._ports(feeds[name] for name in inputs),
                    *((c_void_p * len(given))(*given), c_int(len(given))),
                    *(self._ports(fetches.values()), results, c_int(len(fetches))),
                    *(None, c_int(0), None, status),
                )
            return dict(zip(fetches, map(_to_array, results), strict=True))
        finally:
            for tensor in filter(None, [*given, *results]):
                _call("TF_DeleteTensor", tensor)
