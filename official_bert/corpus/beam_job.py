"""Runs a pipeline on Apache Beam: its options, its folder for unfinished work, and its faults."""

import argparse
import contextlib
import difflib
import json
import os
import secrets
from collections.abc import Callable, Iterator
from typing import Any

import apache_beam as beam
from apache_beam.options.pipeline_options import PipelineOptions
from apache_beam.runners import create_runner
from apache_beam.runners.direct.direct_runner import BundleBasedDirectRunner, SwitchingDirectRunner
from apache_beam.runners.portability.fn_api_runner import FnApiRunner

from official_bert.corpus.settings import CorpusSettings
from official_bert.errors import BertError, Interrupted, log, require
from official_bert.io import files, text_files
from official_bert.process import on_stop_signals
from official_bert.settings import unknown_setting

_RESULT_FILE = "result.json"


def _last_line(error: BaseException) -> str:
    """Beam's messages end with the cause, after a worker's traceback."""
    return (str(error).strip() or repr(error)).splitlines()[-1].rstrip(".")


class Job:
    """The options are checked when it is made, before any work."""

    def __init__(self, settings: CorpusSettings) -> None:
        self._name = str(settings.runner)
        try:
            runner = create_runner(self._name)
        except (ValueError, ImportError, AttributeError) as error:
            raise BertError(f"--runner={self._name}: {_last_line(error)}.") from None
        # DirectRunner first tries Prism, which it downloads. This is the runner it falls back on.
        self._runner = FnApiRunner() if isinstance(runner, SwitchingDirectRunner) else runner
        is_direct = isinstance(self._runner, FnApiRunner | BundleBasedDirectRunner)
        require(
            not (is_direct and settings.num_workers),
            f"{self._name} has its own flags in place of --num_workers. Give "
            f"--direct_num_workers={settings.num_workers} --direct_running_mode=multi_processing.",
        )
        self._flags = [*settings.beam_options]
        self._flags += [f"--num_workers={settings.num_workers}"] if settings.num_workers else []
        self._refuse_mistakes(list(settings.fields()), is_direct)

    def _refuse_mistakes(self, ours: list[str], is_direct: bool) -> None:
        """Beam drops a flag that it does not know, but Flink and Spark have more than it knows."""
        parsers: list[argparse.ArgumentParser] = []
        theirs = list(PipelineOptions([]).get_all_options(add_extra_args_fn=parsers.append))
        parsers[0].exit_on_error = False
        try:
            unknown = parsers[0].parse_known_args(self._flags)[1]
        except argparse.ArgumentError as error:
            raise BertError(f"Apache Beam's {error}.") from None
        for flag in unknown:
            remedy = "Write flags as --name=value, and put globs in quotes."
            require(flag.startswith("-"), f"Stray word {flag!r}. {remedy}")
            name = flag.lstrip("-").partition("=")[0]
            if is_direct or difflib.get_close_matches(name, ours, cutoff=0.8):
                raise unknown_setting(name, ours + theirs, "flag")

    @contextlib.contextmanager
    def folder_beside(self, output: str) -> Iterator[str]:
        """A hidden folder for this run alone. Workers that reach the output reach it too."""
        require(not files.is_pipe(output), f"With --runner, {output} must be a file. Name one.")
        parent, name = os.path.split(output if files.is_url(output) else os.path.abspath(output))
        files.make_dirs(folder := os.path.join(parent, f".{name[:50]}.{secrets.token_hex(6)}.beam"))
        try:
            yield folder
        finally:
            files.remove(folder)

    def run(self, build: Callable[[beam.Pipeline], beam.PCollection], folder: str) -> Any:
        """Returns the one element of the collection that `build` makes, by way of JSON."""
        signals: list[int] = []

        def stop(number: int) -> None:
            signals.append(number)
            raise KeyboardInterrupt  # in a stage, Beam would take another error for the stage's own

        try:
            pipeline = beam.Pipeline(self._runner, PipelineOptions(self._flags))
        except ValueError as error:  # as for a missing --project
            raise BertError(f"--runner={self._name}: {' '.join(str(error).split())}") from None
        path = os.path.join(folder, _RESULT_FILE)
        build(pipeline) | "Report" >> beam.Map(_write_result, path)
        log.info(f"Running on Apache Beam's {self._name}.")
        running = None
        try:
            with on_stop_signals(stop):
                (running := pipeline.run()).wait_until_finish()
        except (KeyboardInterrupt, Exception) as error:  # each runner has errors of its own
            if signals:
                if running:
                    running.cancel()
                raise Interrupted("Interrupted. No output was written.", signals[0]) from None
            raise BertError(
                f"The Beam job failed, and wrote no output: {_last_line(error)}."
            ) from error
        require(
            files.exists(path),
            f"The Beam job left no result in {folder}. Unless it was cancelled, its workers have "
            "another disk: put the input and the output on storage that they share with this one.",
        )
        with files.open_binary(path) as stream:
            return json.load(stream)


def _write_result(result: Any, path: str) -> None:
    text_files.write_lines(path, [json.dumps(result)])
