"""A folder's weights are used only with the vocabulary that they were trained with."""

import json
import shutil

import pytest

from official_bert import BertError
from official_bert.checkpoints.folder import ModelFolder
from official_bert.checkpoints.metadata import Metadata
from official_bert.checkpoints.source import Overrides, open_model
from tests.samples import MINI
from tests.support import FIXTURES, MINI_BERT, refusal

TOKENS = list(MINI.vocabulary.tokens)


@pytest.fixture
def folder(tmp_path):
    path = shutil.copytree(MINI_BERT, tmp_path / "model")
    ModelFolder(str(path)).describe(MINI.config, MINI.vocabulary, Metadata())
    return path


def write(path, tokens, end="\n", encoding="utf-8"):
    path.write_bytes("".join(token + end for token in tokens).encode(encoding))
    return str(path)


def tokens_in_use(folder, **overrides):
    return list(open_model(folder).resolved(Overrides(**overrides)).vocabulary.tokens)


@pytest.mark.parametrize(
    ("tokens", "message"),
    [
        (TOKENS[:900] + TOKENS[901:], "it has 1,499 entries, not 1,500"),
        (sorted(TOKENS), "its entries have changed"),
        ([*TOKENS, "new"], "it has 1,501 entries, not 1,500"),
    ],
)
def test_a_changed_vocabulary_is_refused_even_if_a_flag_names_it(folder, tokens, message):
    path = write(folder / "vocab.txt", tokens)
    for vocab_file in (None, path):
        with pytest.raises(BertError, match=f"vocab.txt is not the vocabulary.*{message}"):
            tokens_in_use(folder, vocab_file=vocab_file)


def test_records_are_not_made_with_a_changed_vocabulary(folder):
    flags = {"input_file": write(folder / "text.txt", ["a b"]), "output_file": folder / "records"}
    write(folder / "vocab.txt", sorted(TOKENS))
    assert "have changed" in refusal("create_pretraining_data", init_checkpoint=folder, **flags)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_vocabulary_that_windows_saved_again_is_the_same(folder, encoding):
    write(folder / "vocab.txt", [*TOKENS, ""], "\r\n", encoding)
    assert tokens_in_use(folder) == TOKENS


def test_another_file_stands_in_with_a_warning_only_if_it_differs(folder, tmp_path, caplog):
    write(folder / "vocab.txt", TOKENS[::-1])
    assert tokens_in_use(folder, vocab_file=str(MINI_BERT / "vocab.txt")) == TOKENS
    assert not caplog.text
    other = write(tmp_path / "other.txt", sorted(TOKENS))
    assert tokens_in_use(folder, vocab_file=other) == sorted(TOKENS)
    assert "other.txt is not the vocabulary" in caplog.text


def test_only_entries_at_the_end_grow_the_embeddings(folder):
    write(folder / "vocab.txt", [*TOKENS, "new"])
    assert tokens_in_use(folder, grow_embeddings=True) == [*TOKENS, "new"]
    write(folder / "vocab.txt", ["new", *TOKENS])
    with pytest.raises(BertError, match="is not the vocabulary"):
        tokens_in_use(folder, grow_embeddings=True)


def test_a_tokenizer_json_is_checked_too(tmp_path):
    folder = shutil.copytree(FIXTURES / "formats" / "version_2" / "roberta", tmp_path / "model")
    model = open_model(folder)
    ModelFolder(str(folder)).describe(model.config, model.vocabulary, model.metadata)
    assert tokens_in_use(folder) == list(model.vocabulary.tokens)
    content = json.loads((folder / "tokenizer.json").read_text())
    ids = content["model"]["vocab"]
    ids["a"], ids["b"] = ids["b"], ids["a"]
    (folder / "tokenizer.json").write_text(json.dumps(content))
    with pytest.raises(BertError, match="tokenizer.json is not the vocabulary"):
        tokens_in_use(folder)


def test_the_stored_digest_keeps_its_form(folder):
    digest = json.loads((folder / "vocab_digest.json").read_text())
    assert (digest.pop("format_version"), digest.pop("entries")) == (1, 1500)
    assert digest == {"sha256": "26c71fabebeea4a48145334fe1fe96e6d2dfedf6985ebe32157e0c2632e93afc"}
    assert json.loads((folder / "official_bert.json").read_text())["format_version"] == 1


@pytest.mark.parametrize(
    ("content", "message"),
    [('{"format_version": 2}', "Upgrade"), ('{"format_version": 1, "entries": "9"}', "damaged")],
)
def test_a_digest_that_cannot_be_read_is_refused(folder, content, message):
    (folder / "vocab_digest.json").write_text(content)
    with pytest.raises(BertError, match=message):
        open_model(folder)
