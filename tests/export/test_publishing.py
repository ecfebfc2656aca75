import errno
import multiprocessing
import os
import signal
from pathlib import Path

import pytest

from official_bert import BertError
from official_bert.export import publishing, serving
from official_bert.io import files, text_files
from tests.export_support.models import model
from tests.export_support.session_loader import Session
from tests.support import call, run


def writes(text, *names):
    def write(folder):
        for name in names:
            text_files.write_lines(os.path.join(folder, name), [text])

    return write


def contents(folder):
    return {str(p.relative_to(folder)): p.is_dir() or p.read_bytes() for p in folder.rglob("*")}


def test_versions_count_on_from_the_highest(tmp_path):
    publish = publishing.publish_version
    assert publish(str(tmp_path), writes("a", "x")) == str(tmp_path / "1")
    for name in ("9", "notes", "²"):
        (tmp_path / name).mkdir()
    assert publish(str(tmp_path), writes("a", "x")) == str(tmp_path / "10")
    assert (tmp_path / "10").stat().st_mode == (tmp_path / "9").stat().st_mode


def test_a_number_that_another_export_takes_first_is_skipped(tmp_path, monkeypatch):
    rename = os.rename

    def overtaken(source, target):
        monkeypatch.setattr(os, "rename", rename)
        writes("theirs", "x")(target)
        rename(source, target)

    monkeypatch.setattr(os, "rename", overtaken)
    publishing.publish_version(str(tmp_path), writes("ours", "x"))
    assert [(tmp_path / n / "x").read_text() for n in "12"] == ["theirs\n", "ours\n"]


@pytest.mark.slow
def test_a_failed_or_interrupted_export_leaves_earlier_versions_whole(tmp_path, monkeypatch):
    flags = {"init_checkpoint": model("regressor"), "format": "serving", "export_dir": tmp_path}
    run("export_model", **flags)
    before = contents(tmp_path)
    full_disk = OSError(errno.ENOSPC, "No space left on device")
    for fault, status, message in ((full_disk, 1, "No space"), (KeyboardInterrupt, 130, "Interr")):

        def fail(*_, fault=fault):
            assert [path.name for path in tmp_path.glob("[!.]*")] == ["1"]
            raise fault

        monkeypatch.setattr(serving, "_write_warmup_requests", fail)
        result = call("export_model", **flags)
        assert result.status == status and message in result.err
        assert contents(tmp_path) == before
    assert Session(tmp_path / "1")(text=["the"])["score"].shape == (1,)


@pytest.mark.slow
def test_a_killed_export_leaves_nothing_that_a_server_would_load(tmp_path):
    publishing.publish_version(str(tmp_path), writes("whole", "x"))

    def die_while_writing(folder):
        os.mkdir(f"{folder}/x")
        os.kill(os.getpid(), signal.SIGKILL)

    child = multiprocessing.get_context("fork").Process(
        target=publishing.publish_version, args=(str(tmp_path), die_while_writing)
    )
    child.start()
    child.join()
    assert child.exitcode == -signal.SIGKILL
    assert [path.name for path in tmp_path.glob("[!.]*")] == ["1"]
    assert (tmp_path / "1" / "x").read_text() == "whole\n"
    assert Path(publishing.publish_version(str(tmp_path), writes("next", "x"))).name == "2"


def test_named_entries_are_replaced_whole_and_others_stay(tmp_path):
    publishing.publish(str(tmp_path), writes("old", "a/stale", "mine"))
    publishing.publish(str(tmp_path), writes("new", "a/x"))
    assert contents(tmp_path) == {"a": True, "a/x": b"new\n", "mine": b"old\n"}


@pytest.mark.parametrize("renames", range(4))
def test_an_interrupted_replacement_is_undone(tmp_path, monkeypatch, renames):
    publishing.publish(str(tmp_path), writes("old", "a/x", "b"))
    before, rename, count = contents(tmp_path), os.rename, iter(range(99))

    def interrupted(source, target):
        rename(source, target)
        if next(count) == renames:
            raise KeyboardInterrupt

    monkeypatch.setattr(os, "rename", interrupted)
    with pytest.raises(KeyboardInterrupt):
        publishing.publish(str(tmp_path), writes("new", "a/x", "b"))
    assert contents(tmp_path) == before


def test_remote_storage():
    base, write = "ram://published/model", writes("a", "saved_model.pb", "variables/x")
    assert [publishing.publish_version(base, write) for _ in "12"] == [f"{base}/1", f"{base}/2"]
    assert list(text_files.read_lines(f"{base}/2/variables/x")) == ["a"]
    publishing.publish(base, write)
    assert files.exists(f"{base}/saved_model.pb")
    with pytest.raises(BertError, match="Choose a new --export_dir"):
        publishing.publish(base, write)
