"""An encoder with no head. It answers with a vector, and trains by comparing vectors."""

from __future__ import annotations

import functools
import io
import math
import os
from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from official_bert import ranking
from official_bert.batching.examples import Examples, TrainingSet
from official_bert.checkpoints import sentence_model
from official_bert.checkpoints.metadata import check_version
from official_bert.checkpoints.sentence_model import DOCUMENT, QUERY
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import BertError, log, require
from official_bert.io import files, sources
from official_bert.io.tables import Row
from official_bert.report import Report
from official_bert.report.content import Baseline, History
from official_bert.settings import Source
from official_bert.tasks.base import TEST, TRAIN, Scores, Task
from official_bert.tasks.embedding import data
from official_bert.tasks.embedding.batches import Batches
from official_bert.tasks.embedding.data import Kind, TextSet
from official_bert.tasks.embedding.settings import EmbeddingSettings
from official_bert.tasks.model import Model
from official_bert.training.runtime import Runtime

if TYPE_CHECKING:
    from official_bert.export.signatures import Served, Signatures
    from official_bert.modeling import BertModel
    from official_bert.modeling.heads import Network
    from official_bert.tasks.embedding.metrics import Comparison
    from official_bert.training.run import Run

NEGATIVES_FILE = os.path.join("resume", "hard_negatives.npz")
NEGATIVES_VERSION = 1
_LEAST_STEPS, _MOST_EPOCHS = 80, 10
_LORA_RATE = 2e-4


class DevInputs(NamedTuple):
    examples: Examples
    comparison: Comparison


class EmbeddingTask(Task):
    """Answers are vectors, but for a dev set they are [records, sizes, 3]: see `Comparison`."""

    names = ("embedding",)
    model_type = Model
    settings: EmbeddingSettings
    _training: TextSet | None = None

    def __init__(self, settings: Any, model: ModelSource) -> None:
        super().__init__(settings, model)
        settings, own = self.settings, model.metadata
        prompts = {QUERY: settings.query_prompt, DOCUMENT: settings.document_prompt}
        prompts = (own.prompts or {}) | {n: p for n, p in prompts.items() if p is not None}
        own = own.updated(prompts=prompts or None, pooling=settings.pooling or own.pooling)
        if settings.do_train:
            normalize = own.normalize if model.metadata.pooling else True
            own = own.updated(pooling=own.pooling or "mean", normalize=normalize, similarity=None)
        self.model = model.with_metadata(**own.to_dict() | {"similarity": own.similarity})

    def described_model(self) -> ModelSource:
        if (self.model.metadata.pooling or "").startswith("cls"):
            self.model.require_both_directions("its pooling", "Use --pooling=mean.")
        return super().described_model().with_metadata(embed_max_seq_length=None)

    def _check_pooling(self) -> None:
        """A model whose pooling is not supported still loads, and can be fine-tuned."""
        sentence_model.check(self.model.metadata, self.model.shapes if self.model.weights else None)

    def read(self, source: Source, split: str) -> Any:
        self._check_pooling()
        if split == TEST:
            sentence_model.prompt_of(self.model.metadata, self.settings.prompt_name)
            return super().read(source, split)
        texts = data.read(source, self.settings, is_training=split == TRAIN)
        require(
            texts.kind is not Kind.BARE or (split == TRAIN and not self._holds_out),
            f"{texts.path} has texts alone, on which vectors cannot be scored. Give an --eval_file "
            "with pairs, scores or labels.",
        )
        return texts

    @property
    def _holds_out(self) -> bool:
        return self.settings.holds_out or bool(self.settings.num_folds)

    def prepare(self, records: Any) -> Any:
        self._training = texts = super().prepare(records)
        if texts is None:
            return None
        config = self.model.require_config()
        require(
            texts.kind is Kind.PAIRS or not self.settings.num_hard_negatives,
            f"--num_hard_negatives needs anchors and positives, which {texts.path} does not have.",
        )
        require(
            texts.kind is not Kind.BARE
            or (config.hidden_dropout_prob or config.attention_probs_dropout_prob),
            "Texts alone train through dropout, but the model has none. Give pairs or labels, or a "
            "--bert_config_file with a hidden_dropout_prob of 0.1.",
        )
        has_prompts = self.settings.query_prompt or self.settings.document_prompt
        if has_prompts and texts.kind is not Kind.PAIRS:
            log.warning(
                f"{texts.path} has no anchors and positives, so the model will keep "
                "--query_prompt and --document_prompt without being trained with them."
            )
        log.info(f"Training on {len(texts.records):,} {texts.kind.value}.")
        return texts

    def groups(self, records: TextSet) -> list[Hashable]:
        return [item.texts[0] for item in records.records]

    def strata(self, records: TextSet) -> np.ndarray | None:
        targets = [item.target for item in records.records]
        if records.kind is Kind.LABELLED:
            return np.unique(targets, return_inverse=True)[1]
        return np.array(targets, float) if records.kind is Kind.SCORED else None

    def as_rows(self, records: TextSet) -> list[dict[str, Any]]:
        return data.as_rows(records)

    def read_dev(self) -> dict[str, Any]:
        from official_bert.tasks.embedding.metrics import MAIN_SCORES

        if self.held_out is not None:  # as `held_out.jsonl` will give them
            rows = self.held_out.records
            if self.held_out.kind is Kind.PAIRS:
                rows = [item._replace(target=1) for item in rows]
            self.held_out = self.held_out._replace(records=rows, corpus=())
        dev = super().read_dev()
        require(
            len(dev[""].records) > 1, f"{dev[''].path} has too few rows to score. Give --eval_file."
        )
        self.best_metric = f"eval_{MAIN_SCORES[dev[''].kind]}"
        return dev

    def dev_digest(self) -> str | None:
        return data.digest(source) if (source := self.settings.dev_source) else None

    def chosen_settings(self, records: TextSet) -> dict[str, Any]:
        """More epochs for a small set, and no batch larger than the set."""
        settings, count = self.settings, len(records.records)
        size = settings.train_batch_size
        if not settings.given("train_batch_size"):
            size = max(min(size, count), settings.gradient_accumulation_steps)
        epochs = min(math.ceil(_LEAST_STEPS * size / count), _MOST_EPOCHS)
        chosen = {"train_batch_size": size, "num_train_epochs": epochs}
        chosen = {n: value for n, value in chosen.items() if value != getattr(settings, n)}
        return chosen | ({"learning_rate": _LORA_RATE} if settings.lora_rank else {})

    def identity(self) -> dict[str, Any]:
        own, names = self.model.metadata, ("similarity_scale", "num_hard_negatives")
        return {
            **super().identity(),
            **{name: getattr(self.settings, name) for name in names},
            "matryoshka_dims": self.settings.smaller_sizes,
            "pooling": own.pooling,
            "kind of data": self._training and self._training.kind.name.lower(),
        }

    @functools.cached_property
    def _batches(self) -> Batches:
        assert self._training is not None
        settings, path = self.settings, self._training.path
        encode = functools.partial(self._encode, path=path)
        sizes = settings.train_batch_size, settings.seed, settings.num_hard_negatives
        (batches := Batches(self._training, encode, *sizes)).check(path)
        return batches

    def build(self, encoder: BertModel) -> Network:
        from official_bert.tasks.embedding.head import Embedder

        vectors = sentence_model.network(encoder, self.length, self.model)
        if not self._training:
            return vectors
        settings, size = (
            self.settings,
            min(self.model.metadata.truncate_dim or math.inf, vectors.size),
        )
        require(
            all(each <= size for each in settings.smaller_sizes),
            f"--matryoshka_dims={settings.matryoshka_dims}, but the vectors have {size} values.",
        )
        grid = settings.train_batch_size, self._batches.width
        sizes = list(dict.fromkeys([int(size), *settings.smaller_sizes]))
        return Embedder(vectors, self._training.kind, grid, settings.similarity_scale, sizes)

    def training_set(self, records: TextSet, network: Network) -> TrainingSet:
        return TrainingSet(len(self._batches), self._batches.digest(), lambda: self._batches)

    def before_first_step(self, run: Run, history: History) -> None:
        if self.settings.num_hard_negatives:
            runtime = functools.partial(run.predictor("eval"), title="Mining negatives")
            self._batches.use_mined(negatives := self._batches.mine(runtime))
            if run.hardware.is_chief:
                np.savez(content := io.BytesIO(), negatives, format_version=NEGATIVES_VERSION)
                with files.writing(run.folder.file(NEGATIVES_FILE), binary=True) as stream:
                    stream.write(content.getvalue())

    def before_resuming(self, run: Run) -> None:
        """The weights that mined the negatives are gone by now, so the negatives are stored."""
        if not self.settings.num_hard_negatives:
            return
        with files.open_binary(path := run.folder.file(NEGATIVES_FILE)) as stream:
            damaged = f"{path} is damaged. Restore it, or add --overwrite_output_dir."
            try:
                stored = dict(np.load(io.BytesIO(stream.read()), allow_pickle=False))
                version, negatives = int(stored["format_version"]), stored["arr_0"]
            except Exception:  # NumPy's and zipfile's errors share no base class
                raise BertError(damaged) from None
        check_version(path, version, NEGATIVES_VERSION)
        require(self._batches.use_mined(negatives), damaged)

    def _encode(self, texts: Sequence[str], prompt_name: str | None, path: str = "") -> Examples:
        own = self.model.metadata
        prompt = sentence_model.prompt_of(own, prompt_name)
        examples, truncated = sentence_model.encode(self.tokenizer, texts, self.length, own, prompt)
        self.note_truncation(path, truncated, len(texts))
        return examples

    def encode(self, records: Any) -> Examples | DevInputs:
        self._check_pooling()
        if not isinstance(records, TextSet):
            return self._encode(records, self.settings.prompt_name)
        from official_bert.tasks.embedding.metrics import Comparison

        comparison = Comparison(records)
        sides = [(comparison.first, QUERY), (comparison.second, DOCUMENT)]
        sides = sides if comparison.second else [(comparison.first, None)]  # type: ignore[list-item]
        parts = [self._encode(list(texts), name, records.path) for texts, name in sides]
        return DevInputs(Examples.concatenate(parts), comparison)

    def predict(self, inputs: Examples | DevInputs, runtime: Runtime) -> Any:
        own = self.model.metadata
        if isinstance(inputs, Examples):
            return runtime(inputs)["vectors"][:, : own.truncate_dim]
        vectors = self.predict(inputs.examples, runtime)
        scaled = np.asarray if own.similarity == "dot" else ranking.unit_length
        sizes = [None, *self.settings.smaller_sizes]
        return np.stack([inputs.comparison.answers(scaled(vectors[:, :n])) for n in sizes], axis=1)

    def score(self, records: TextSet, answers: np.ndarray) -> Scores:
        from official_bert.tasks.embedding.metrics import MAIN_SCORES, scores_of

        scores, main = scores_of(records, answers[:, 0]), MAIN_SCORES[records.kind]
        for index, size in enumerate(self.settings.smaller_sizes, 1):
            scores[f"{size}d_{main}"] = scores_of(records, answers[:, index])[main]
        return {f"eval_{name}": value for name, value in scores.items()}

    def compared_with(self, train: Any, dev: TextSet) -> list[Baseline]:
        from official_bert.tasks.embedding.metrics import Comparison, tfidf_scores

        scores = {f"eval_{name}": value for name, value in tfidf_scores(Comparison(dev)).items()}
        return [Baseline("TF-IDF", scores, [self.best_metric])]

    def report(self, records: TextSet, answers: np.ndarray, scores: Scores) -> Report:
        from official_bert.tasks.embedding.metrics import Comparison

        comparison = Comparison(records)
        facts = {"Dev file": records.path, "Examples": f"{len(records.records):,}"}
        facts |= {"Documents searched": f"{len(comparison.second):,}"} if comparison.second else {}
        mistakes = list(comparison.mistakes(answers[:, 0]))
        return Report("Sentence vectors", scores, mistakes=mistakes, facts=facts)

    def columns(self, answer: Any) -> dict[str, Any]:
        return {"vector": answer}

    def write(self, records: sources.Texts, run: Run) -> None:
        def as_object(row: Row, vector: np.ndarray) -> dict[str, Any]:
            short = [float(str(value)) for value in vector]  # float32's own digits
            return sources.with_columns(records.table, row, {"vector": short})

        found = self._row_answers(records, run.predictor("predict"))
        run.stream(
            "predictions.jsonl", sources.write_json_lines, (as_object(*one) for one in found)
        )

    def signatures(self, served: Served) -> Signatures:
        from official_bert.tasks.embedding import serving

        return serving.signatures(served)
