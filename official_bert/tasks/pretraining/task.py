"""Pretraining, with BERT's objective or a successor's, and filling in masks with the result."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from official_bert.batching.examples import Examples, TrainingSet
from official_bert.checkpoints.metadata import EMBEDDING, PRETRAINING, Metadata
from official_bert.checkpoints.source import ModelSource, Overrides
from official_bert.corpus import objectives
from official_bert.corpus.objectives import (
    ALBERT,
    BERT,
    DEBERTA,
    DEBERTA_V3,
    ELECTRA,
    LEFT_TO_RIGHT,
    OBJECTIVES,
    XLNET,
)
from official_bert.errors import BertError, log, require
from official_bert.report.content import History
from official_bert.settings import Source
from official_bert.tasks.base import Scores, Task
from official_bert.tasks.model import Model, Texts, for_each
from official_bert.tasks.pretraining.metrics import score_pretraining
from official_bert.tasks.pretraining.settings import PretrainingSettings
from official_bert.tokenization.vocabulary import CONTINUATION, MASK
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.tasks.pretraining.records import PretrainingRecords, RecordShape
    from official_bert.training.output_dir import OutputDir
    from official_bert.training.run import Run

# These train BERT's heads on other targets, and name their scores so.
_RENAMED = {ALBERT: ("next_sentence", "sentence_order"), LEFT_TO_RIGHT: ("masked_lm", "next_token")}
_WITH_GENERATORS = (ELECTRA, DEBERTA_V3)
# A row of probabilities is as long as the vocabulary, so few are held at once.
_MASKS_PER_CALL = 256

Query = tuple[list[int], int]  # as many pieces around a mask as fit, and its position among them


def network_for(
    bert: BertModel, objective: objectives.Objective, shape: RecordShape, generator_size: float
) -> Network:
    from official_bert.tasks.pretraining.deberta import DisentangledDetection, MaskDecoding
    from official_bert.tasks.pretraining.electra import ReplacedTokenDetection
    from official_bert.tasks.pretraining.head import (
        PermutationPretraining,
        Pretraining,
        SpanPretraining,
        TranslationPretraining,
    )

    networks: dict[objectives.Objective, Any] = {
        objectives.SPANBERT: SpanPretraining,
        XLNET: PermutationPretraining,
        objectives.XLM: TranslationPretraining,
        DEBERTA: MaskDecoding,
        DEBERTA_V3: DisentangledDetection,
    }
    if objective is ELECTRA:
        return ReplacedTokenDetection(bert, shape.max_seq_length, generator_size)
    if objective in networks:
        return networks[objective](bert, shape.max_seq_length)
    return Pretraining(bert, shape.max_seq_length, objective.pair_loss and shape.has_next_sentence)


class PretrainingTask(Task):
    """Training records stay on disk. Dev records are `Examples`, and answers are raw outputs."""

    names = (PRETRAINING,)
    best_metric = "loss"
    subset_size = 2000
    settings: PretrainingSettings

    def __init__(self, settings: Any, model: ModelSource, is_new_run: bool = False) -> None:
        from official_bert.tasks.pretraining.data import RecordFiles

        super().__init__(settings, model)
        named, recorded = settings.given("objective"), model.metadata.objective or BERT.name
        config = model.require_config()
        left_to_right = config.left_to_right
        # Either kind of model has only one objective that needs no change to it.
        own = LEFT_TO_RIGHT if left_to_right else XLNET if config.has_query_stream else None
        name = named or (own.name if own else recorded)
        self._check_model(name)
        self._files = RecordFiles(settings, {"model": model}, OBJECTIVES.get(name, BERT))
        shape, self.length = self._files.shape, self._files.shape.max_seq_length
        # A new run inherits its model's objective, unless its records are already masked.
        if is_new_run and not shape.header and not named and not own:
            name = BERT.name
        require(
            name in OBJECTIVES,
            f"The model was pretrained with {name}, which this release does not have. "
            "Give --objective, or upgrade official_bert.",
        )
        self.objective = objective = OBJECTIVES[name]
        self._check_objective(shape)
        require(
            settings.initializer == "normal" or not (is_new_run and model.weights),
            "--initializer is for a model from scratch. Drop it, or drop --init_checkpoint.",
        )
        if objective.left_to_right != left_to_right:
            self.model = model.resolved(Overrides(left_to_right=objective.left_to_right))
            way = "from left to right" if objective.left_to_right else "both ways"
            log.info(f"With --objective={name}, the model attends {way}.")
        usual_size = model.metadata.generator_size or settings.generator_size
        self._generator_size = settings.given("generator_size", usual_size)
        fills_masks = objective not in (*_WITH_GENERATORS, LEFT_TO_RIGHT)
        self.metadata = Metadata(
            PRETRAINING if fills_masks else EMBEDDING,
            objective=None if objective is BERT else name,  # so that earlier releases open it
            generator_size=self._generator_size if objective is ELECTRA else None,
        )

    @classmethod
    def create(cls, settings: Any, model: ModelSource) -> Task:
        return (cls if settings.do_eval else FillMaskTask)(settings, model)

    @classmethod
    def open(cls, settings: Any, output_dir: OutputDir) -> Task:
        model = output_dir.model().resolved(Overrides.of(settings))
        return cls(settings, model, settings.do_train and not output_dir.resuming)

    def _check_model(self, name: str) -> None:
        from official_bert.modeling.families.deberta import DebertaConfig

        config = self.model.require_config()
        require(
            config.has_query_stream == (name == XLNET.name),
            f"--objective={XLNET.name} needs an XLNet's two streams, and an XLNet is pretrained "
            "with no other. Drop --objective, or change the model.",
        )
        require(
            name != DEBERTA.name or isinstance(config, DebertaConfig),
            f"--objective={name} adds absolute positions to a DeBERTa's relative ones. "
            "For this model, use --objective=roberta.",
        )
        require(
            name != ELECTRA.name or config.masked_lm_size == config.word_size,
            "This model's embeddings cannot serve a narrower generator. "
            f"Use --objective={DEBERTA_V3.name}, whose generator is shallower instead.",
        )

    def _check_objective(self, shape: RecordShape) -> None:
        from official_bert.corpus.commands import refuse_crowded_spans

        objective = self.objective
        if not objective.reads(shape.kind):
            *others, last = (o.name for o in OBJECTIVES.values() if o.reads(shape.kind))
            raise BertError(
                f"{self._files.first} holds records for --objective={', '.join(others)} or {last}, "
                f"but this run's is {objective.name}.\nGive one of those, or make the records with "
                f"create_pretraining_data.py --objective={objective.name}."
            )
        settings = self.settings
        if shape.header:
            most = max(shape.header.masked_lm_prob, settings.masked_lm_prob or 0)
            refuse_crowded_spans(objective, most)
        require(
            settings.masked_lm_prob is None or (shape.header and objective.masking),
            f"--objective={objective.name} draws no masks in training. Drop --masked_lm_prob, "
            "or use --objective=roberta.",
        )
        require(
            objective not in _WITH_GENERATORS or not settings.softmax_samples,
            f"{objective.name}'s generator needs every piece's probability. "
            "Give --softmax_samples=0.",
        )
        require(
            objective is ELECTRA or not settings.given("generator_size"),
            f"--generator_size is for --objective={ELECTRA.name}. Drop it.",
        )

    def read(self, source: Source, split: str) -> PretrainingRecords:
        return self._files.training_records(self.objective)

    def read_dev(self) -> dict[str, Any]:
        settings = self.settings
        if settings.do_train and (settings.do_eval or settings.eval_steps) and self._files.overlap:
            log.warning("Evaluating on the training files. Give held-out records as --eval_file.")
        elif not settings.do_train and not settings.eval_file:
            log.info("Evaluating on --input_file. If those are training files, give --eval_file.")
        return {"": self._files.dev_examples(self.objective)}

    def build(self, encoder: BertModel) -> Network:
        shape, has_head = self._files.shape, "cls/seq_relationship/output_bias" in self.model.shapes
        if self._files.from_texts and not (has_head or self.settings.do_train):
            shape = dataclasses.replace(shape, has_next_sentence=False)  # nobody asked for pairs
        return network_for(encoder, self.objective, shape, self._generator_size)

    def training_set(self, records: PretrainingRecords, network: Network) -> TrainingSet:
        from official_bert.tasks.pretraining.deberta import DisentangledDetection
        from official_bert.tasks.pretraining.initialization import initialize
        from official_bert.tasks.pretraining.plateau import Plateau
        from official_bert.tasks.pretraining.sampled_softmax import SampledSoftmax

        settings = self.settings
        if settings.num_warmup_steps > settings.num_train_steps:
            log.warning(
                f"--num_warmup_steps={settings.num_warmup_steps} is longer than the run, so the "
                f"learning rate only rises. A tenth of the run is {settings.num_train_steps // 10}."
            )
        if self.model.vocabulary is None:
            remedy = "Give --vocab_file to store one with it."
            log.warning(f"The model will have no vocabulary. {remedy}")
        index = records.index()
        epochs = settings.num_train_steps * settings.train_batch_size / len(index)
        log.info(f"{len(index):,} records ({records.shape}); the run has {epochs:.3g} epochs.")
        counts = index.piece_counts
        shown = None if self.objective is XLNET else self.objective.masking
        self._plateau = plateau = Plateau.of(counts, shown)
        log.info(
            f"Their unigram entropy is {plateau.entropy:.2f}. A model that ignores context "
            f"reaches a {self._loss_name} of {plateau.loss:.2f}."
        )
        if settings.initializer == "structured" and self.model.weights is None:
            initialize(network, counts, settings.seed)
        if isinstance(network, DisentangledDetection):
            network.start_sharing("generator/embeddings/word_embeddings" not in self.model.shapes)
        if 0 < settings.softmax_samples < len(counts):
            network.sampled_softmax = SampledSoftmax(counts, settings.softmax_samples)
        stream = functools.partial(records.shuffled, index, settings.seed, settings.masked_lm_prob)
        return TrainingSet(len(index), index.digest, stream)

    def identity(self) -> dict[str, Any]:
        own, settings = self.metadata, self.settings
        kept: dict[str, Any] = {"num_warmup_steps": settings.num_warmup_steps}
        # These join the task's name, so that a release which lacks them refuses the state.
        changed = ", ".join(
            f"{name}={getattr(settings, name)}"
            for name in ("initializer", "masked_lm_prob", "softmax_samples")
            if getattr(settings, name) != getattr(PretrainingSettings, name)
        )
        task = f"{self.objective.name} pretraining" + (changed and f" ({changed})")
        other = {"task": task, "generator_size": own.generator_size}
        return kept | other if own.objective or changed else kept

    @property
    def _loss_name(self) -> str:
        return "next_token_loss" if self.objective.left_to_right else "masked_lm_loss"

    def before_first_step(self, run: Run, history: History) -> None:
        if self.model.has_masked_lm_head and run.evaluation.records:
            history.evaluations[0] = scores = run.evaluation()
            log.info(f"Before training, {self._loss_name} is {scores[self._loss_name]:.3f}.")

    def finish(self, run: Run) -> None:
        """Says how far the run has come, from its start and from the plateau."""
        if not (self.settings.do_train and run.evaluation.records):
            return
        name, plateau, record = self._loss_name, self._plateau, run.folder.newest_record()
        loss = (run.scores or run.evaluation())[name]
        before = record.history.evaluations.get(0) if record else None
        change = f"went from {before[name]:.3f} to" if before else "is"
        where = "On training records" if self._files.overlap else "On held-out records"
        log.info(
            f"{where}, {name} {change} {loss:.3f}. The unigram entropy is {plateau.entropy:.2f}."
        )
        if plateau.holds(loss):
            log.warning(
                f"The run ended near the unigram entropy: a model that ignores context reaches "
                f"{plateau.loss:.2f}, so this one is probably no better than a random start. "
                "Train for longer, start a new run with --initializer=structured, or use "
                "--flagfile=configs/fast_tiny.flags."
            )

    def score(self, records: Examples, answers: dict[str, np.ndarray]) -> Scores:
        settings, count = self.settings, len(records)
        if not settings.eval_file and not self._files.shape.header:  # 2018 wraps round
            count = settings.max_eval_steps * settings.eval_batch_size
        return self._scores(records, answers, count)

    def groups(self, records: Examples) -> Sequence[Hashable]:
        return range(len(records))

    def score_subset(self, records: Examples, answers: Any, indices: Any) -> Scores:
        some = {name: values[indices] for name, values in answers.items()}
        return self._scores(records.take(indices), some, len(indices))

    def _scores(self, records: Examples, answers: dict[str, np.ndarray], count: int) -> Scores:
        # BERT's loss is a mean of batches, as in 2018. The others' is the sum of their parts.
        batch_size = self.settings.eval_batch_size if self.objective is BERT else count
        scores = score_pretraining(answers, records.targets, count, batch_size)
        head, target = _RENAMED.get(self.objective, ("", ""))
        return {name.replace(head, target): value for name, value in scores.items()}


class MaskFiller(Model):
    def fill_mask(self, text: Texts, top_k: int = 5) -> Any:
        """For each `[MASK]` of a text, `{"token": the likeliest, "probabilities": {token: p}}`.

        The model's own mask token, such as `<mask>`, means the same.
        """
        is_valid = type(top_k) is int and top_k > 0
        require(is_valid, f"top_k is {top_k!r}. Give a whole number above 0.")
        return for_each(lambda texts: self._answers(texts, top_k), text=text)

    __call__ = fill_mask


class FillMaskTask(Task):
    """What a pretrained model does once it is loaded."""

    names = (PRETRAINING,)
    model_type = MaskFiller

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.pretraining.deberta import MASK_DECODER, DecoderFilling
        from official_bert.tasks.pretraining.head import MaskFilling

        has_decoder = f"{MASK_DECODER}/output_bias" in self.model.shapes
        return (DecoderFilling if has_decoder else MaskFilling)(encoder, self.length)

    def _queries(self, text: str) -> list[Query]:
        require(
            not self.model.require_config().left_to_right,
            "The model reads left to right, so it cannot fill a mask. For a vector, call embed().",
        )
        masks = map(re.escape, (MASK, self.tokenizer.vocabulary.spelling(MASK)))
        *before, last = re.split("|".join(masks), text)
        # The mask stands for a piece together with the space before it.
        first, *others = (*map(str.rstrip, before), last)
        require(others, f"{text[:60]!r} has no {MASK} to fill in. For a vector, call embed().")
        ids, positions = self.tokenizer.encode(first), []
        for part in others:
            positions.append(len(ids))
            ids += [self.tokenizer.mask_id, *self.tokenizer.encode(part)]
        room, shift = self.length - 2, self.tokenizer.template.first_start
        starts = [max(0, min(p - room // 2, len(ids) - room)) for p in positions]
        return [(ids[s : s + room], shift + p - s) for s, p in zip(starts, positions, strict=True)]

    def encode(self, records: list[str]) -> list[list[Query]]:
        return [self._queries(text) for text in records]

    def _probabilities(self, queries: list[Query], runtime: Runtime) -> np.ndarray:
        targets = {"positions": np.array([position for _, position in queries], np.int32)}
        segments = [(ids, None) for ids, _ in queries]
        outputs = runtime(Examples.from_segments(self.tokenizer, segments, targets))
        return outputs["probabilities"][:, : len(self.tokenizer.vocabulary)]

    def _guess(self, probabilities: np.ndarray, top_k: int) -> dict[str, Any]:
        best = np.argsort(-probabilities)[:top_k]
        named: dict[str, float] = {}
        for piece_id in best.tolist():
            # One word may be two pieces, with and without the space before it.
            piece = self.tokenizer.inv_vocab[piece_id]
            names = self.tokenizer.readable(piece_id), piece, CONTINUATION + piece
            name = next((name for name in names if name not in named), names[-1])
            named[name] = float(probabilities[piece_id])
        return {"token": next(iter(named)), "probabilities": named}

    def predict(self, inputs: list[list[Query]], runtime: Runtime, top_k: int = 1) -> list[Any]:
        queries = [query for own in inputs for query in own]
        guesses = (
            self._guess(row, top_k)
            for first in range(0, len(queries), _MASKS_PER_CALL)
            for row in self._probabilities(queries[first : first + _MASKS_PER_CALL], runtime)
        )
        return [[next(guesses) for _ in own] for own in inputs]

    def columns(self, answer: list[dict[str, Any]]) -> dict[str, Any]:
        return {"prediction": [mask["token"] for mask in answer]}
