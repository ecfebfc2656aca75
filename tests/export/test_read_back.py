"""`--init_checkpoint` on a Hub encoder."""

import gc
import gzip
import io
import shutil
import tarfile
import tempfile

import numpy as np
import pytest

import official_bert
from official_bert import BertError
from official_bert.checkpoints.formats.hub_encoder import MAX_ENTRIES
from official_bert.checkpoints.source import open_model
from tests.export_support.models import exported, hub_models
from tests.export_support.web import hosting
from tests.support import MINI_BERT


def assert_is_mini_bert(found):
    mini = open_model(MINI_BERT)
    assert (found.config, found.vocabulary) == (mini.config, mini.vocabulary)
    assert found.metadata.do_lower_case is True
    assert set(found.weights.shapes) == {n for n in mini.weights.shapes if "relationship" not in n}
    for name in found.weights.shapes:
        np.testing.assert_array_equal(found.weights.read(name), mini.weights.read(name))


@pytest.fixture
def unpacking_place(tmp_path, monkeypatch):
    hub_models()
    (place := tmp_path / "deep" / "temporary").mkdir(parents=True)
    monkeypatch.setattr(tempfile, "tempdir", str(place))
    return place


def archive_with(path, *members):
    """The encoder, after these (entry, content) pairs."""
    with tarfile.open(path, "w:gz") as archive:
        for member, content in members:
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
        archive.add(hub_models() / "encoder", ".")
    return path


@pytest.mark.slow
@pytest.mark.parametrize("name", ["encoder", "encoder.tar.gz"])
def test_by_path(name):
    assert_is_mini_bert(open_model(hub_models() / name))


@pytest.mark.slow
def test_by_url():
    with hosting(hub_models()) as address:
        assert_is_mini_bert(open_model(f"{address}/encoder"))
        with pytest.raises(BertError, match="nothing could not be fetched.*404"):
            open_model(f"{address}/nothing")


@pytest.mark.slow
def test_the_gelu_form_travels():
    assert open_model(exported("regressor", "hub") / "encoder").config.gelu_form == "erf"


@pytest.mark.slow
def test_the_graph_is_never_read(tmp_path):
    shutil.copytree(hub_models() / "encoder", tmp_path / "encoder")
    (tmp_path / "encoder" / "saved_model.pb").write_text("not a graph")
    found, expected = (
        official_bert.load(m).embed("the") for m in (tmp_path / "encoder", MINI_BERT)
    )
    np.testing.assert_array_equal(found, expected)


@pytest.mark.slow
def test_other_saved_models_are_refused():
    for folder in (hub_models() / "preprocess", exported("regressor", "serving") / "1"):
        with pytest.raises(BertError, match="not an encoder from export_model.py"):
            open_model(folder)


@pytest.mark.slow
def test_an_archive_writes_only_its_own_files_and_only_for_a_while(tmp_path, unpacking_place):
    link = tarfile.TarInfo("assets/link")
    link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path / "victim")
    names = ["../victim", "assets/../../../victim", str(tmp_path / "victim"), "assets/link"]
    members = [(link, b""), *((tarfile.TarInfo(name), b"x") for name in names)]
    found = open_model(archive_with(tmp_path / "model.tar.gz", *members))
    assert_is_mini_bert(found)
    assert not list(tmp_path.rglob("victim"))
    del found
    gc.collect()
    assert not list(unpacking_place.iterdir())


@pytest.mark.parametrize(
    ("name", "size", "message"),
    [("anything", 9 << 30, "limit of 8 GiB"), ("assets/vocab.txt", 65 << 20, "limit of 64 MiB")],
)
def test_a_size_over_the_limit_is_refused_from_its_header(tmp_path, name, size, message):
    member = tarfile.TarInfo(name)
    member.size = size
    (tmp_path / "big.tar.gz").write_bytes(gzip.compress(member.tobuf()))
    with pytest.raises(BertError, match=message):
        open_model(tmp_path / "big.tar.gz")


@pytest.mark.slow
def test_endless_entries_and_headers_are_refused(tmp_path):
    many = [(tarfile.TarInfo("x"), b"")] * (MAX_ENTRIES + 1)
    with pytest.raises(BertError, match="limit of 1,000 entries"):
        open_model(archive_with(tmp_path / "many.tar.gz", *many))
    with pytest.raises(BertError, match="over 4 MiB"):
        open_model(archive_with(tmp_path / "long.tar.gz", (tarfile.TarInfo("x" * (5 << 20)), b"")))


@pytest.mark.slow
@pytest.mark.parametrize("kept", [slice(0), slice(5000), slice(-4), slice(9, None)])
def test_a_broken_archive_is_refused(tmp_path, kept):
    (tmp_path / "cut.tar.gz").write_bytes((hub_models() / "encoder.tar.gz").read_bytes()[kept])
    with pytest.raises(BertError, match="cut.tar.gz is not a whole .tar.gz"):
        open_model(tmp_path / "cut.tar.gz")
