"""Corpus to records: checks the job, runs or resumes its stages, and publishes the files."""

import dataclasses
import hashlib
import logging
import os
import sys
import uuid

import numpy as np

from official_bert.corpus import summary
from official_bert.corpus.objectives import RecordKind
from official_bert.corpus.options import Corpus, RecordOptions
from official_bert.corpus.outputs import Outputs, publish
from official_bert.corpus.stages import Stages
from official_bert.corpus.workers import Workers
from official_bert.corpus.workspace import open_workspace
from official_bert.errors import BertError
from official_bert.io import files
from official_bert.tokenization import Tokenizer
from official_bert.tokenization.vocabulary import MASK

log = logging.getLogger(__name__)


def create_records(
    corpus: Corpus,
    tokenizer: Tokenizer,
    options: RecordOptions,
    outputs: Outputs,
    num_workers: int,
) -> None:
    tokenizer.vocabulary.special_id(MASK)
    options = dataclasses.replace(options, separators=tokenizer.pair.separators)
    if options.text_length < 2:
        raise BertError(
            f"--max_seq_length={options.max_seq_length} leaves no room for two texts beside this "
            "tokenizer's special tokens. Raise it."
        )
    outputs.prepare([*corpus.paths, tokenizer.vocabulary.path])
    summary.warn_of_settings(options)
    fingerprint = _fingerprint(corpus, tokenizer, options, outputs)
    with (
        open_workspace(outputs.work_folder(), fingerprint) as workspace,
        Workers(num_workers, tokenizer) as workers,
    ):
        stages = Stages(workspace, workers, tokenizer, options)
        stages.tokenize(corpus)
        pack = stages.survey()
        summary.warn_of_corpus(workspace.counts, options)
        stages.plan(stages.training, options.dupe_factor, pack)
        targets = {index: outputs.training[index] for index in outputs.own_shards()}
        finished = stages.write(stages.training, targets, len(outputs.training))
        if outputs.held_out and outputs.job_index == 0:
            stages.plan(stages.held_out, 1, pack)
            finished |= stages.write(stages.held_out, {0: outputs.held_out}, 1)
        workspace.save()
        publish(finished)
    summary.report(workspace.counts, options, pack)
    names = list(finished)
    log.info("Wrote " + ", ".join(names if len(names) <= 4 else [names[0], "...", *names[-2:]]))


def _fingerprint(
    corpus: Corpus, tokenizer: Tokenizer, options: RecordOptions, outputs: Outputs
) -> str:
    """Of everything that the records depend on."""

    def stamp(path: str) -> object:
        if files.is_url(path):
            return files.size(path)
        # A pipe may give other text next time.
        return (
            (files.size(path), os.stat(path).st_mtime_ns) if os.path.isfile(path) else uuid.uuid4()
        )

    facts = (
        (np.__version__, sys.version_info[:2]),
        (corpus, [stamp(path) for path in corpus.paths]),
        tokenizer.identity,
        (options, len(outputs.training), outputs.num_jobs, outputs.job_index),
        *([] if options.kind == RecordKind.MASKED else [options.kind.name]),
    )
    return hashlib.sha256(ascii(facts).encode()).hexdigest()
