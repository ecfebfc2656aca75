"""Times create_pretraining_data.py beside the 2018 script, then alone on ten times the corpus.

The 2018 script is run as a black box, in an environment of its own:

  python3.7 -m venv ../env2018
  ../env2018/bin/pip install bert-tensorflow==1.0.1 tensorflow==1.15.5 'protobuf<3.21'
  python -m benchmarks record_creation --python_2018=../env2018/bin/python \\
      --wikipedia='wikipedia/AA/wiki_*'

Both read one file of a sentence a line, made from WikiExtractor's output. The larger corpus is
that file repeated. Memory is the sum of every process's own peak, read from Linux's /proc.
"""

import argparse
import contextlib
import dataclasses
import glob
import os
import re
import resource
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import huggingface_hub

SCRIPT = Path(__file__).resolve().parents[2] / "create_pretraining_data.py"
GROWTH = 10
SECONDS_BETWEEN_SAMPLES = 0.1


@dataclasses.dataclass(frozen=True)
class Measurement:
    seconds: float
    cpu_seconds: float
    megabytes: float
    records: int


def sentence_documents(paths: list[str]) -> Iterator[bytes]:
    """Each article without its title: a sentence a line, then a blank line."""
    for path in paths:
        text = Path(path).read_bytes().decode()
        for article in re.findall(r"^<doc .*\n.*\n((?s:.*?))^</doc>", text, re.MULTILINE):
            paragraphs = filter(None, map(str.strip, article.split("\n")))
            lines = [s for p in paragraphs for s in re.split(r"(?<=[.!?]) +(?=[A-Z])", p)]
            if lines:
                yield ("\n".join(lines) + "\n\n").encode()


def peaks_in_kilobytes(pid: int) -> dict[int, int]:
    """Of a process and its descendants."""
    peaks = {}
    with contextlib.suppress(OSError):  # it may end at any moment
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            peaks[pid] = int(found[1])
        for listing in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in listing.read_text().split():
                peaks |= peaks_in_kilobytes(int(child))
    return peaks


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def count_records(path: Path) -> int:
    count = 0
    with path.open("rb") as stream:
        while header := stream.read(12):
            stream.seek(struct.unpack_from("<Q", header)[0] + 4, os.SEEK_CUR)
            count += 1
    return count


def measure(title: str, command: list[str], corpus: Path) -> Measurement:
    output, log = corpus.with_name("records"), corpus.with_name("log")
    command = [*command, f"--input_file={corpus}", f"--output_file={output}"]
    peaks: dict[int, int] = {}
    cpu_before, started = children_cpu_seconds(), time.monotonic()
    with log.open("w") as sink, subprocess.Popen(command, stdout=sink, stderr=sink) as process:
        while process.poll() is None:
            peaks |= peaks_in_kilobytes(process.pid)
            time.sleep(SECONDS_BETWEEN_SAMPLES)
    seconds, cpu_seconds = time.monotonic() - started, children_cpu_seconds() - cpu_before
    if process.returncode:
        sys.exit(f"{title} failed:\n{log.read_text()[-2000:]}")
    result = Measurement(seconds, cpu_seconds, sum(peaks.values()) / 1000, count_records(output))
    output.unlink()
    print(
        f"| {title} | {corpus.stat().st_size / 1e6:.1f} | {result.records:,} | {seconds:.1f} "
        f"| {cpu_seconds:.1f} | {result.megabytes:,.0f} | {len(peaks)} |",
        flush=True,
    )
    return result


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--wikipedia", required=True, help="A glob of WikiExtractor files.")
    parser.add_argument("--python_2018", help="Without it, only this project's script is timed.")
    parser.add_argument("--megabytes", type=float, default=25, help="Text to take, at most.")
    parser.add_argument("--dupe_factor", type=int, default=5)
    parser.add_argument("--vocab_file", help="Default: that of google-bert/bert-base-uncased.")
    arguments = parser.parse_args()

    text = bytearray()
    for document in sentence_documents(sorted(glob.glob(arguments.wikipedia))):
        if len(text) >= arguments.megabytes * 1e6:
            break
        text += document
    if not text:
        parser.error(f"{arguments.wikipedia} matches no WikiExtractor file")
    vocab_file = arguments.vocab_file or huggingface_hub.hf_hub_download(
        "google-bert/bert-base-uncased", "vocab.txt"
    )
    flags = [f"--vocab_file={vocab_file}", f"--dupe_factor={arguments.dupe_factor}"]
    our_command = [sys.executable, str(SCRIPT), *flags]

    print(f"On {len(os.sched_getaffinity(0))} cores, with dupe_factor {arguments.dupe_factor}:\n")
    print("| Script | Text, MB | Records | Seconds | CPU seconds | Peak memory, MB | Processes |")
    print("|---|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        corpus, theirs = Path(folder) / "corpus.txt", None
        corpus.write_bytes(text)
        if arguments.python_2018:
            command = [arguments.python_2018, "-I", "-m", "bert.create_pretraining_data", *flags]
            theirs = measure("2018", command, corpus)
        ours = measure("official_bert", our_command, corpus)
        corpus.write_bytes(text * GROWTH)
        grown = measure("official_bert", our_command, corpus)
    print()
    if theirs:
        print(
            f"{theirs.seconds / ours.seconds:.1f} times as fast as the 2018 script "
            f"({theirs.cpu_seconds / ours.cpu_seconds:.1f} in CPU seconds)."
        )
    print(
        f"At {GROWTH} times the corpus: {grown.seconds / ours.seconds:.2f} times the time, "
        f"{grown.megabytes / ours.megabytes:.2f} times the memory."
    )


if __name__ == "__main__":
    main()
