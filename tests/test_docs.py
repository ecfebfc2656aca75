"""The manual builds, its reference is up to date, and its commands run, on small models."""

import contextlib
import json
import re
import shlex
import shutil
import socket
import subprocess
import sys

import mkdocs.commands.build
import mkdocs.config
import pytest

import official_bert
from docs import generate
from official_bert.cli.flags import parse
from tests.samples import write_config
from tests.support import MINI_BERT, ROOT, run, untraced

GUIDES = sorted((ROOT / "docs" / "guides").glob("*.md"))
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
SETTINGS = {name: settings for name, _, settings in generate.scripts()}
HUB_NAME = re.compile(r"(google|sentence-transformers|FacebookAI|distilbert)/[\w.-]+")


def blocks(page):
    """Each block of code, with its language."""
    return re.findall(r"^```(sh|python|text)\n(.*?)^```", page.read_text(), re.M | re.S)


def commands(block):
    """Each as its words. A quoted argument may have several lines."""
    pending = ""
    for line in block.replace("\\\n", " ").splitlines(keepends=True):
        with contextlib.suppress(ValueError):
            words, pending = shlex.split(pending := pending + line, comments=True), ""
            yield from filter(None, [words])


class Reader:
    """Follows a page in a folder of its own. A published model becomes a small one of its kind."""

    def __init__(self, folder, stack):
        self.folder, self.stack = folder, stack
        (folder / "examples").mkdir()
        for link in (folder / "examples" / "demo", folder / "demo"):
            link.symlink_to(ROOT / "examples" / "demo")
        self.encoder = shutil.copytree(MINI_BERT, folder / "encoder")
        write_config(self.encoder / "bert_config.json", num_hidden_layers=1)
        with socket.socket() as free:
            free.bind(("127.0.0.1", 0))
            self.port = free.getsockname()[1]

    def _small(self, found):
        if "sst-2" not in found[0]:
            return str(self.encoder)
        rows = [{"text": "good", "label": "POSITIVE"}, {"text": "bad", "label": "NEGATIVE"}]
        flags = {"init_checkpoint": self.encoder, "train_batch_size": 2, "num_train_epochs": 1}
        with untraced():
            official_bert.train("classification", rows, **flags, output_dir="classifier")
        return "classifier"

    def follow(self, language, block):
        block = HUB_NAME.sub(self._small, block).replace("8501", str(self.port))
        if language == "python":
            exec(block, names := {})
            return names
        for program, *arguments in commands(block):
            if program != "python":
                if not shutil.which(program):
                    pytest.skip(f"{program} is not installed")
                subprocess.run([program, *arguments], check=True)
            elif arguments[0] == "-c":
                exec(arguments[1], {})
            elif arguments[-1] == "&":
                command = [sys.executable, ROOT / arguments[0], *arguments[1:-1]]
                server = self.stack.enter_context(
                    subprocess.Popen([*command, f"--port={self.port}"])
                )
                self.stack.callback(server.terminate)
            else:
                run(arguments[0].removesuffix(".py"), *arguments[1:], *self._briefly(arguments))

    @staticmethod
    def _briefly(arguments):
        fields, is_training = SETTINGS[arguments[0]].fields(), "--do_train" in arguments
        wanted = {"num_train_epochs": 1, "max_seq_length": 80} if is_training else {}
        wanted |= {"init_checkpoint": "encoder"} if "index_dir" in fields else {}
        return [f"--{name}={value}" for name, value in wanted.items() if name in fields]


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with contextlib.ExitStack() as stack:
        yield Reader(tmp_path, stack)


def test_the_manual_builds_in_strict_mode(tmp_path):
    config = mkdocs.config.load_config(str(ROOT / "mkdocs.yml"), site_dir=str(tmp_path))
    assert config.strict
    mkdocs.commands.build.build(config)
    assert "run_classifier.py" in (tmp_path / "reference" / "flags" / "index.html").read_text()


def test_the_reference_is_up_to_date():
    for path, content in generate.pages().items():
        assert path.read_text() == content, "Run `make generated`."


@pytest.mark.parametrize("name", ["README.md", "CONTRIBUTING.md"])
def test_links_outside_the_manual_lead_to_files(name):
    targets = re.findall(r'(?:\]\(|src=")([^)#"]+)', (ROOT / name).read_text())
    assert targets and [target for target in targets if not (ROOT / target).exists()] == []


def test_every_command_has_flags_that_its_script_takes():
    every = (w for page in PAGES for kind, b in blocks(page) if kind == "sh" for w in commands(b))
    found = [words[1:] for words in every if words[0] == "python" and words[1] in SETTINGS]
    assert len(found) > 60
    for script, *arguments in found:
        flags = [argument for argument in arguments if argument != "&"]
        if any(flag.startswith("$") for flag in flags):  # the others are in a variable
            names = {flag[2:].partition("=")[0] for flag in flags if flag.startswith("--")}
            assert names <= SETTINGS[script].fields().keys(), script
        else:
            parse(SETTINGS[script], flags)


@pytest.mark.slow
@pytest.mark.parametrize("page", GUIDES, ids=lambda page: page.stem)
def test_a_guide_starts_with_a_command_that_works_and_its_output(page, reader):
    first, (kind, shown), *_ = blocks(page)
    assert kind == "text" and shown.strip()
    reader.follow(*first)


@pytest.mark.slow
def test_the_readmes_example(reader):
    (example,) = [block for block in blocks(PAGES[0]) if block[0] == "python"]
    assert reader.follow(*example)["model"].labels[0] == "account"
    assert (reader.folder / "model" / "report.html").exists()


@pytest.mark.slow
def test_the_quickstart_ends_with_an_answer_over_http(reader, capfd):
    for kind, block in blocks(ROOT / "docs" / "quickstart.md"):
        if kind == "sh":
            reader.follow(kind, block)
    assert '{"predictions":[{"label":' in capfd.readouterr().out


@pytest.mark.slow
def test_the_notebook_does_too(reader):
    cells = json.loads((ROOT / "examples" / "quickstart.ipynb").read_text())["cells"]
    code = "\n".join("".join(cell["source"]) for cell in cells if cell["cell_type"] == "code")
    names = reader.follow("python", code)
    assert names["answer"]["predictions"][0]["label"] in names["model"].labels
