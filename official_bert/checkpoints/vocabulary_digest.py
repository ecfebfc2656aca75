"""`vocab_digest.json`: which vocabulary a folder's weights were trained with.

It is a file of its own so that older releases, which refuse a key that they do not know in
`official_bert.json`, still open the folder.
"""

import hashlib
from collections.abc import Sequence
from typing import NamedTuple

from official_bert.checkpoints.metadata import check_version
from official_bert.errors import require
from official_bert.io import text_files

DIGEST_FILE = "vocab_digest.json"
FORMAT_VERSION = 1


class VocabularyDigest(NamedTuple):
    """Of the pieces and not of their file, so that line ends and encodings play no part."""

    entries: int
    sha256: str

    @classmethod
    def of(cls, tokens: Sequence[str]) -> "VocabularyDigest":
        lines = "\n".join(token.strip() for token in tokens)
        return cls(len(tokens), hashlib.sha256(lines.encode(errors="replace")).hexdigest())

    def matches(self, tokens: Sequence[str], may_be_longer: bool) -> bool:
        return self == self.of(tokens[: self.entries] if may_be_longer else tokens)

    def save(self, path: str) -> None:
        text_files.write_json(path, {"format_version": FORMAT_VERSION, **self._asdict()})

    @classmethod
    def from_file(cls, path: str) -> "VocabularyDigest":
        content = text_files.read_json_object(path)
        check_version(path, content.pop("format_version", None), FORMAT_VERSION)
        types = {key: type(value) for key, value in content.items()}
        require(types == cls.__annotations__, f"{path} is damaged. Restore the file.")
        return cls(**content)
