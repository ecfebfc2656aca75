import gzip
import json
import os

import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert.errors import BertError
from official_bert.io import files, text_files
from official_bert.tasks.question_answering.data import read_training_questions
from official_bert.tokenization.vocabulary import Vocabulary
from tests.support import DATA, needs_shared

LINES = ["plain", "Un café à 3 €, s’il vous plaît", "", "„Der Fuß“ – größer…"]
TEXT = "".join(f"{line}\n" for line in LINES)


def read(tmp_path, content, **options):
    (path := tmp_path / "file.txt").write_bytes(content)
    return list(text_files.read_lines(str(path), **options))


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_every_way_of_saving_gives_the_same_lines(tmp_path, caplog, encoding, end, pack):
    assert read(tmp_path, pack(TEXT.replace("\n", end).encode(encoding))) == LINES
    assert ("line 2 has 'café'" in caplog.text) == (encoding == "cp1252")


def test_windows_1252_is_found_far_into_a_file_and_said_once(tmp_path, caplog):
    assert read(tmp_path, b"plain\n" * 50_000 + b"na\xefve\n")[-1] == "naïve"
    list(text_files.read_lines(str(tmp_path / "file.txt")))
    assert caplog.text.count("Windows-1252") == 1


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("é\n".encode() + "café\n".encode("cp1252"), 2),
        ("café\n".encode("cp1252") + b"plain\n" * 50_000 + "é\n".encode(), 1),
        (b"\xef\xbb\xbf" + "café\n".encode("cp1252"), 1),
        ("plain\nit’".encode()[:-1], 2),
        ("nice 😀".encode()[:-2], 1),
        ("Привет, как дела\n".encode("cp1251"), 1),
        ("今天天气很好\n".encode("gbk"), 1),
        (bytes(range(256)), 2),
    ],
    ids=lambda value: value if isinstance(value, int) else value[:12].hex(),
)
def test_damage_and_other_code_pages_are_not_taken_for_windows_1252(tmp_path, content, line):
    with pytest.raises(BertError, match=rf"file.txt, line {line}: byte 0x.. is not UTF-8") as e:
        read(tmp_path, content)
    assert "--encoding" in str(e.value)


@pytest.mark.parametrize(
    ("content", "line"),
    [
        ("plain\ncafé".encode()[:-1], 2),
        ("中".encode()[:-1], 1),
        ("これはペンです\n".encode("shift_jis"), 1),
        ("Un café, don’t\n".encode("mac_roman"), 1),
        ("Była piękna pogoda\n".encode("cp1250"), 1),
        (b"plain\n\xff\xfe junk\n", 2),
    ],
    ids=lambda value: value if isinstance(value, int) else value[:12].hex(),
)
def test_what_passes_for_windows_1252_is_never_read_silently(tmp_path, caplog, content, line):
    read(tmp_path, content)
    assert f"is read as Windows-1252: line {line} has" in caplog.text
    assert "--encoding" in caplog.text


@given(st.data())
def test_a_utf8_file_with_one_changed_byte_is_never_read_as_windows_1252(tmp_path_factory, data):
    content = bytearray(TEXT.encode())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(1, 255))
    try:
        lines = read(tmp_path_factory.mktemp("damaged"), content)
    except BertError as error:
        assert "is not UTF-8" in str(error)
    else:
        assert "\n".join(lines) == content.decode().replace("\r", "").removesuffix("\n")


@needs_shared
@pytest.mark.parametrize(
    "name", ["xquad/xquad.de.json", "goemotions/dev.tsv", "wikipedia/AA/wiki_00"]
)
def test_real_text_saved_as_windows_1252(tmp_path, name):
    text = (DATA / name).read_text(encoding="utf-8")
    if name.endswith(".json"):
        text = json.dumps(json.loads(text), ensure_ascii=False) + "\n"
    content = text.encode("cp1252", "replace")
    assert not content.isascii()
    assert read(tmp_path, content) == content.decode("cp1252").split("\n")[:-1]


def test_a_pipe_is_read_but_cannot_be_surveyed():
    def piped(content, **options):
        out, into = os.pipe()
        os.write(into, content)
        os.close(into)
        with open(out):
            return list(text_files.read_lines(f"/dev/fd/{out}", **options))

    assert piped(TEXT.encode()) == piped(TEXT.encode("utf-16-le")) == LINES
    assert piped(TEXT.encode("cp1252"), encoding="cp1252") == LINES
    with pytest.raises(BertError, match="line 2: byte 0xe9"):
        piped(TEXT.encode("cp1252"))


def test_squad_offsets_hold_in_windows_1252(tmp_path):
    question = {"id": "1", "question": "Where?", "answers": [{"text": "Köln", "answer_start": 8}]}
    content = {"data": [{"paragraphs": [{"context": "Café in Köln", "qas": [question]}]}]}
    (path := tmp_path / "a.json").write_text(json.dumps(content, ensure_ascii=False), "cp1252")
    assert read_training_questions(str(path), False)[0].span == (8, 12)


def test_a_vocabulary_in_windows_1252_is_refused(tmp_path):
    (path := tmp_path / "vocab.txt").write_text("[UNK]\n[CLS]\n[SEP]\ncafé\n", "cp1252")
    with pytest.raises(BertError, match="line 4: byte 0xe9 is not UTF-8"):
        Vocabulary.from_file(str(path))


@pytest.mark.parametrize(
    ("content", "cause"),
    [(gzip.compress(TEXT.encode())[:-9], "cut short"), (TEXT.encode("utf-16")[:-1], "UTF-16")],
    ids=["gzip", "utf-16"],
)
def test_a_file_that_is_cut_short(tmp_path, content, cause):
    with pytest.raises(BertError, match=cause):
        read(tmp_path, content)


def test_an_endless_line_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "MAX_LINE_CHARACTERS", 10)
    with pytest.raises(BertError, match="line 2: longer than the limit"):
        read(tmp_path, b"short\n" + b"x" * 11)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\0\r\n\ufeff"), min_size=1))
def test_valid_utf8_is_read_however_odd(tmp_path_factory, text):
    assert read(tmp_path_factory.mktemp("odd"), text.encode()) == [text]


@pytest.mark.parametrize("text", ["a\0b", "ab" + "\0" * 50, "ÃÂÃÂ©", "+/v8-a", "coding: cp1252 é"])
def test_utf8_that_looks_like_another_encoding(tmp_path, text):
    assert read(tmp_path, f"{text}\n".encode()) == [text]


@pytest.mark.parametrize("text", ["é", "£5", "señal", "¿Qué?", "été à Noël", "it’s “ok”"])
def test_short_windows_1252(tmp_path, text):
    assert read(tmp_path, f"{text}\n".encode("cp1252")) == [text]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-32"])
@pytest.mark.parametrize("shift", range(4))
@pytest.mark.parametrize("line", ["😀", "a" + "😀" * 5])
def test_a_character_may_straddle_the_end_of_the_head(tmp_path, encoding, shift, line):
    lines = ["a" * shift, *[line] * 20_000]
    assert read(tmp_path, "\n".join(lines).encode(encoding)) == lines


@pytest.mark.parametrize("encoding", ["cp1251", "shift_jis", "utf-16-be", "utf-32-le"])
def test_a_named_encoding_is_used_without_a_warning(tmp_path, caplog, encoding):
    assert read(tmp_path, '"Привет"\r\n'.encode(encoding), encoding=encoding) == ['"Привет"']
    assert text_files.read_json(str(tmp_path / "file.txt"), encoding=encoding) == "Привет"
    assert not caplog.text


def test_named_utf8_drops_the_mark_and_refuses_windows_1252(tmp_path):
    assert read(tmp_path, TEXT.encode("utf-8-sig"), encoding="utf-8") == LINES
    with pytest.raises(BertError, match="line 2: byte 0xe9 is not UTF-8"):
        read(tmp_path, TEXT.encode("cp1252"), encoding="utf-8")


def test_two_writers_of_one_file_do_not_collide(tmp_path):
    path = str(tmp_path / "a.txt")
    with files.writing(path) as slow:
        slow.write("slow")
        text_files.write_lines(path, ["fast"])
    with pytest.raises(KeyError), files.writing(path) as failing:
        failing.write("half")
        raise KeyError
    assert list(text_files.read_lines(path)) == ["slow"]
    assert os.listdir(tmp_path) == ["a.txt"]


def test_writing_follows_a_link(tmp_path):
    (link := tmp_path / "link").symlink_to(tmp_path / "target")
    text_files.write_lines(str(link), LINES)
    assert link.is_symlink() and (tmp_path / "target").read_text("utf-8") == TEXT


@pytest.mark.parametrize("scheme", ["ram://", "file://"])
def test_urls(tmp_path, scheme):
    folder = f"{scheme}{tmp_path}/new"
    for lines in ([], LINES):
        text_files.write_lines(path := f"{folder}/a.txt", lines)
        assert list(text_files.read_lines(path)) == lines
    assert (files.list_dir(folder), files.size(path)) == (["a.txt"], len(TEXT.encode()))
    files.remove(folder)
    assert not files.exists(path)
