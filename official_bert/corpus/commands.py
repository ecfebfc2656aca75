"""What `create_pretraining_data.py` and `create_vocab.py` do with their settings.

TensorFlow is imported only for a model, a URL or the vocabulary learner.
"""

import dataclasses
import logging
import math
from typing import TYPE_CHECKING

from official_bert.corpus import options, outputs, pipeline, translations, workers
from official_bert.corpus import vocabulary_learning as learning
from official_bert.corpus.objectives import MAX_SPAN_FRACTION, OBJECTIVES, Objective, RecordKind
from official_bert.corpus.options import Corpus
from official_bert.corpus.settings import CorpusSettings, RecordSettings, VocabularySettings
from official_bert.errors import BertError, log, require, require_extra
from official_bert.io import files
from official_bert.process import import_tensorflow_quietly
from official_bert.tokenization import FullTokenizer, Tokenizer
from official_bert.tokenization.library import make_tokenizer, plain_wordpiece
from official_bert.tokenization.tokenizer_files import replaced_vocabulary
from official_bert.tokenization.vocabulary import resolve_casing

if TYPE_CHECKING:
    from official_bert.corpus.beam_job import Job


def _find_corpus(settings: CorpusSettings) -> Corpus:
    if any(files.is_url(str(value)) for value in vars(settings).values()):
        import_tensorflow_quietly()
    fields = tuple(map(str.strip, settings.text_column.split(",")))
    paths = tuple(files.expand(settings.input_file))
    reading = settings.encoding, settings.delimiter, bool(settings.given("text_column"))
    return Corpus(paths, settings.input_format, fields, settings.language, *reading)


def _beam_job(settings: CorpusSettings) -> "Job | None":
    if not settings.runner:
        return None
    require_extra("beam", "--runner")
    disabled = logging.root.manager.disable
    logging.disable(logging.WARNING)  # on import, Beam warns of cloud clients that it lacks
    try:
        from official_bert.corpus.beam_job import Job
    finally:
        logging.disable(disabled)
    return Job(settings)


def _load_tokenizer(
    settings: RecordSettings | VocabularySettings, pairs: bool = False
) -> Tokenizer:
    """`pairs` refuses an `--init_checkpoint` that cannot take them."""
    model, vocabulary, recorded = None, None, None
    if settings.init_checkpoint:
        import_tensorflow_quietly()
        from official_bert.checkpoints.source import open_model

        model = open_model(settings.init_checkpoint)
        vocabulary = model.checked_vocabulary(settings.vocab_file)
        recorded = model.metadata.do_lower_case
        if model.config and isinstance(settings, RecordSettings):
            model.check_input(settings.max_seq_length, pairs)
    elif settings.vocab_file:
        vocabulary = replaced_vocabulary(vocabulary, settings.vocab_file)
    if vocabulary is None:
        raise BertError(f"{settings.init_checkpoint} has no vocab.txt. Give --vocab_file.")
    requested = settings.given("do_lower_case")
    lower_case = resolve_casing(vocabulary, requested, recorded, settings.allow_casing_mismatch)
    tokenizer = make_tokenizer(vocabulary, lower_case)
    return model.fitted(tokenizer) if model else tokenizer


def refuse_crowded_spans(objective: Objective, masked_lm_prob: float) -> None:
    if objective.masking and objective.masking.span_odds and masked_lm_prob > MAX_SPAN_FRACTION:
        raise BertError(
            f"--objective={objective.name} keeps its spans apart, so it cannot mask "
            f"{masked_lm_prob:.0%}. Make records with --masked_lm_prob={MAX_SPAN_FRACTION} or less."
        )


def _record_options(settings: RecordSettings) -> options.RecordOptions:
    """BERT's are as the settings say. Any other objective has defaults of its own."""
    objective = OBJECTIVES[settings.objective]
    same = ["max_seq_length", "max_predictions_per_seq", "masked_lm_prob", "short_seq_prob"]
    same += ["dupe_factor", "masked_lm_only", "pack_documents"]
    bert = options.RecordOptions(
        **{name: getattr(settings, name) for name in same},
        whole_word_mask=settings.do_whole_word_mask,
        seed=settings.random_seed,
        held_out_fraction=settings.held_out_fraction if settings.held_out_file else 0.0,
    )
    if objective.records == RecordKind.MASKED:
        return bert
    refuse_crowded_spans(objective, bert.masked_lm_prob)
    needed = math.ceil(round(bert.max_seq_length * bert.masked_lm_prob, 6))
    most = settings.given("max_predictions_per_seq", max(needed, bert.max_predictions_per_seq))
    own = dataclasses.replace(bert, kind=objective.records, max_predictions_per_seq=most)
    if not objective.crosses_documents and own.pack_documents == options.AUTO:
        own = dataclasses.replace(own, pack_documents=options.NEVER)
    if objective.records == RecordKind.ORDERED_PAIRS:
        flag = "--masked_lm_only" if own.masked_lm_only else "--pack_documents=always"
        require(
            not own.masked_lm_only and own.pack_documents != options.ALWAYS,
            f"--objective={objective.name} orders two texts of one document. Drop {flag}.",
        )
        return own
    if settings.given("dupe_factor", 1) > 1:
        log.warning(
            "Ignoring --dupe_factor: masks are drawn in training, so each text is kept once."
        )
    if objective.records == RecordKind.TRANSLATIONS:
        require(
            not settings.runner and settings.num_jobs == 1 and not own.masked_lm_only,
            f"--objective={objective.name} makes pairs, in one process. Drop --runner, --num_jobs "
            "and --masked_lm_only, and run it on each part of a large corpus.",
        )
        return dataclasses.replace(own, dupe_factor=1)
    short = settings.given("short_seq_prob", 0.0)
    return dataclasses.replace(own, masked_lm_only=True, dupe_factor=1, short_seq_prob=short)


def create_pretraining_data(settings: RecordSettings, tokenizer: Tokenizer | None = None) -> None:
    corpus, chosen, job = _find_corpus(settings), _record_options(settings), _beam_job(settings)
    shards = outputs.shard_paths(settings.output_file, settings.num_shards)
    share = settings.num_jobs, settings.job_index, settings.work_dir
    targets = outputs.Outputs(shards, settings.held_out_file, *share)
    tokenizer = tokenizer or _load_tokenizer(settings, pairs=not chosen.masked_lm_only)
    if chosen.kind == RecordKind.TRANSLATIONS:
        return translations.create_records(corpus, tokenizer, chosen, targets)
    if job:
        from official_bert.corpus import on_beam

        return on_beam.create_records(corpus, tokenizer, chosen, targets, job)
    num_workers = settings.num_workers or workers.default_count(corpus.paths, chosen.dupe_factor)
    pipeline.create_records(corpus, tokenizer, chosen, targets, num_workers)


def _extensible(tokenizer: Tokenizer) -> FullTokenizer:
    if (plain := plain_wordpiece(tokenizer)) is None:
        raise BertError(
            f"{tokenizer.vocabulary.path} cannot be extended: only a WordPiece vocabulary with "
            "BERT's settings can. Use it as it is, or learn a new vocabulary."
        )
    if plain.added_tokens:
        log.warning("The model's added tokens keep their ids, but become ordinary pieces.")
    return plain.tokenizer


def create_vocab(settings: VocabularySettings) -> None:
    corpus, path, job = _find_corpus(settings), settings.output_file, _beam_job(settings)
    base = _extensible(_load_tokenizer(settings)) if settings.extends else None
    outputs.prepare_targets([path], [*corpus.paths, *([base.vocabulary.path] if base else [])])
    lower_case = base.do_lower_case if base else settings.do_lower_case
    if job:
        from official_bert.corpus import on_beam

        counts = on_beam.count_words(corpus, lower_case, path, job)
    else:
        num_workers = settings.num_workers or workers.default_count(corpus.paths)
        counts = learning.count_words(corpus, lower_case, num_workers)
    require(counts, f"{corpus} holds no text. Check --input_file.")

    import_tensorflow_quietly()
    if base:
        log.info(f"Before: {learning.describe_fit(base, counts)}.")
        vocabulary = learning.extend_vocabulary(base, counts, settings.num_new_pieces)
    else:
        vocabulary = learning.learn_vocabulary(counts, settings.vocab_size, lower_case)
    vocabulary.save(path)
    log.info(
        f"Wrote {path}: {learning.describe_fit(FullTokenizer(vocabulary, lower_case), counts)}."
    )

    advice = f"--vocab_file={path}"
    if vocabulary.looks_uncased() is (not lower_case) and not settings.init_checkpoint:
        # Scripts tell the casing from the entries, and these would mislead them.
        advice += f" --do_lower_case={lower_case} --allow_casing_mismatch"
    training = "--grow_embeddings" if base else f"a config whose vocab_size is {len(vocabulary)}"
    log.info(f"Make records with {advice}, and train with the same and {training}.")
