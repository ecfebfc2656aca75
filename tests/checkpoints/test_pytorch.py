"""pytorch_model.bin is read as PyTorch reads it, and nothing in it is run."""

import os
import pickle
import re
import struct
import tracemalloc
import zipfile

import numpy as np
import pytest
import safetensors

from official_bert.checkpoints.formats.pytorch import MAX_PICKLE_BYTES, PytorchFile
from official_bert.errors import BertError
from tests.support import FIXTURES

RECORDED = FIXTURES / "pytorch"
VALUES = np.arange(6, dtype="<f4")


def text(value):
    """A Python 2 `str`."""
    return b"U" + bytes([len(value)]) + value.encode()


def numbers(*values):
    return (
        b"(" + b"".join(b"\x8a\x09" + n.to_bytes(9, "little", signed=True) for n in values) + b"t"
    )


def python2_state(shape=(2, 3), strides=(3, 1), offset=0, count=6, part=b"N"):
    """One tensor on a GPU, as Python 2 pickled it: the OrderedDict is given a list of pairs."""
    storage = b"(" + text("storage") + b"ctorch\nFloatStorage\n" + text("94") + text("cuda:0")
    storage += numbers(count)[1:-1] + part + b"tQ"
    tensor = b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage + numbers(offset)[1:-1]
    tensor += numbers(*shape) + numbers(*strides) + b"\x89NtR"
    return b"\x80\x02ccollections\nOrderedDict\n]](" + text("w") + tensor + b"ea\x85R."


def legacy_file(path, state, count=6):
    head = b"".join(pickle.dumps(item, 2) for item in (0x1950A86A20F9469CFC6C, 1001, {}))
    keys = b"\x80\x02]" + text("94") + b"a."
    path.write_bytes(head + state + keys + struct.pack("<q", count) + VALUES.tobytes())
    return path


def zip_file(path, state, compression=zipfile.ZIP_STORED, byteorder="little"):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", state)
        archive.writestr("archive/byteorder", byteorder)
        archive.writestr("archive/data/94", VALUES.tobytes())
    return path


def read_all(path):
    file = PytorchFile(str(path))
    return {name: file.read(name) for name in file.shapes}


def refused(path, cause):
    with pytest.raises(BertError, match=f"^{re.escape(str(path))} .*{cause}"):
        read_all(path)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "pytorch_model.bin"


@pytest.mark.parametrize("name", ["zip", "legacy", "protocol_4_without_checksums"])
def test_every_type_and_view_matches_what_torch_saved(name):
    expected = safetensors.safe_open(RECORDED / "values.safetensors", "numpy")
    file = PytorchFile(str(RECORDED / f"{name}.bin"))
    assert sorted(file.shapes) == sorted(expected.keys()) and len(file.shapes) == 19
    for tensor, shape in file.shapes.items():
        value = file.read(tensor)
        assert value.shape == shape and value.flags.c_contiguous and value.flags.writeable
        np.testing.assert_array_equal(value, expected.get_tensor(tensor), tensor, strict=True)


def test_python_2_pickles_from_a_gpu(path):
    assert read_all(legacy_file(path, python2_state()))["w"].tolist() == [[0, 1, 2], [3, 4, 5]]
    part = b"(" + text("95") + b"K\x02K\x04t"
    state = python2_state((2,), (2,), offset=1, part=part)
    assert read_all(legacy_file(path, state))["w"].tolist() == [3, 5]


def test_opening_and_reading_a_part_do_not_load_the_file(path):
    count = 1 << 26
    legacy_file(path, python2_state(count=count), count)
    os.truncate(path, path.stat().st_size + 4 * (count - 6))
    tracemalloc.start()
    try:
        assert read_all(path)["w"].sum() == 15
        assert tracemalloc.get_traced_memory()[1] < 4 * MAX_PICKLE_BYTES
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("write", [legacy_file, zip_file])
@pytest.mark.parametrize("protocol", [2, 5])
def test_nothing_that_the_file_names_is_called(path, write, protocol):
    marker = path.parent / "called"

    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(marker),)

    refused(write(path, pickle.dumps({"w": MakesFolder()}, protocol)), r"name '\w+\.mkdir'")
    assert not marker.exists()


@pytest.mark.parametrize("write", [legacy_file, zip_file])
@pytest.mark.parametrize(
    ("state", "cause"),
    [
        (python2_state(offset=1), "'w' reaches past the end"),
        (python2_state(strides=(1 << 62, 1)), "'w' reaches past the end"),
        (python2_state((1 << 40, 3), (0, 1)), "'w' claims the shape"),
        (python2_state((0, 1 << 62)), "'w' claims the shape"),
        (python2_state(strides=(-3, 1)), "is broken"),
        (python2_state((1,) * 70, (1,) * 70), "is broken"),
        (python2_state(count=1 << 50), "the wrong size"),
        (b"\x80\x02(ios\ngetcwd\n.", "instruction INST"),
        (b"\x80\x02\x82\x01.", "instruction EXT1"),
        (b"\x80\x02})Ns.", "a key that is neither"),
        (b"\x80\x02X\xff\xff\xff\x7f", "is broken"),
        (pickle.dumps({"w": "x" * MAX_PICKLE_BYTES}, 2), "over 2 MB"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unsound_descriptions_are_refused(path, write, state, cause):
    refused(write(path, state), cause)


def test_other_kinds_of_file_are_named(path):
    refused(path, "cannot be read")
    refused(RECORDED / "whole_module.bin", "torch.nn.modules.linear.Linear")
    refused(RECORDED / "nested.bin", "no named tensors")
    refused(RECORDED / "values.safetensors", "not written by torch.save")
    refused(zip_file(path, python2_state(), zipfile.ZIP_DEFLATED), "unpack it")
    refused(zip_file(path, python2_state(), byteorder="big"), "big-endian")
    path.write_text("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 440473133\n")
    refused(path, "git lfs pull")
    path.write_text("")
    refused(path, "is empty")


@pytest.mark.parametrize("name", ["zip", "legacy"])
def test_a_file_cut_anywhere_is_refused_on_opening(path, name):
    whole = (RECORDED / f"{name}.bin").read_bytes()
    for length in range(len(whole) - 1, 20, -53):
        path.write_bytes(whole[:length])
        with pytest.raises(BertError, match="is damaged: .*cut short"):
            PytorchFile(str(path))


def test_a_changed_byte_in_a_zip_is_refused_or_harmless(path):
    whole = zip_file(path, python2_state()).read_bytes()
    causes = set()
    for position in range(len(whole)):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 0x81]) + whole[position + 1 :])
        try:
            assert read_all(path)["w"].tobytes() == VALUES.tobytes()
        except BertError as error:
            causes.add(str(error))
    assert any("'w' fails its checksum" in cause for cause in causes)
