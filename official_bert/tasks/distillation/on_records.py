"""General distillation: a pretrained teacher, and pretraining records."""

from typing import Any

import numpy as np

from official_bert.batching.examples import Examples, StagedStream, TrainingSet
from official_bert.checkpoints.metadata import EMBEDDING, PRETRAINING, Metadata
from official_bert.checkpoints.source import ModelSource
from official_bert.errors import log, require
from official_bert.modeling import BertModel
from official_bert.modeling.heads import Network, SentenceVectors
from official_bert.settings import Source
from official_bert.tasks.base import Scores
from official_bert.tasks.distillation.head import Distillation, MaskedLMDistillation
from official_bert.tasks.distillation.settings import Recipe
from official_bert.tasks.distillation.student import TEACHER, StudentTask, compare
from official_bert.tasks.pretraining.data import RecordFiles
from official_bert.tasks.pretraining.head import MaskFilling
from official_bert.tasks.pretraining.masking import without_masks
from official_bert.tasks.pretraining.metrics import score_pretraining
from official_bert.tasks.pretraining.records import PretrainingRecords
from official_bert.training.predictor import Runtime
from official_bert.training.run import Run


class GeneralDistillation(StudentTask):
    names = (PRETRAINING,)

    def __init__(
        self, settings: Any, model: ModelSource, teacher: ModelSource, recipe: Recipe
    ) -> None:
        super().__init__(settings, model, teacher, recipe)
        self._files = files = RecordFiles(settings, {"student": model, "teacher": teacher})
        self.length, self._fills_masks = files.shape.max_seq_length, bool(recipe.head_losses)
        self._dev = self._shown(files.dev_examples())  # also the timed sample
        # The student of a sentence-transformers model pools as its teacher does.
        own = teacher.metadata
        self.metadata = Metadata(EMBEDDING, pooling=own.pooling, normalize=own.normalize)
        if self._fills_masks:
            self.metadata = Metadata(PRETRAINING)
            require(
                teacher.has_masked_lm_head and not teacher.require_config().left_to_right,
                f"{settings.teacher_checkpoint} has no masked-LM head. Use --recipe=tinybert, "
                "which needs none. For a classifier, give --train_file, --unlabeled_file or "
                "--data_dir.",
            )
            require(
                not any(each.require_config().has_query_stream for each in (teacher, model)),
                "An XLNet does not predict from masks. Use --recipe=tinybert.",
            )
            require(
                not model.require_config().left_to_right,
                "A left-to-right student cannot fill masks. Use --recipe=tinybert.",
            )

    def _shown(self, examples: Examples, position: int = 0) -> Examples:
        """Masks would only hide text from a student that predicts nothing."""
        return examples if self._fills_masks else without_masks(examples)

    def read(self, source: Source, split: str) -> PretrainingRecords:
        return self._files.training_records()

    def prepare(self, records: Any) -> Any:
        """Records are streamed, so none can be held out here."""
        require(not self.settings.num_folds, "--num_folds needs labelled rows, not --input_file.")
        return records

    def read_dev(self) -> dict[str, Any]:
        if self._files.overlap:
            log.warning("Evaluating on --input_file. Give held-out records as --eval_file.")
        return {"": self._dev}

    def build_teacher(self, encoder: BertModel) -> Network:
        return (MaskFilling if self._fills_masks else SentenceVectors)(encoder, self.length)

    def build(self, encoder: BertModel) -> Network:
        teacher = self.teacher_network
        self._network = (
            MaskedLMDistillation(encoder, teacher, self.recipe)
            if self._fills_masks
            else Distillation(SentenceVectors(encoder, self.length), teacher.bert, self.recipe)
        )
        return self._network

    def training_set(self, records: PretrainingRecords, network: Network) -> TrainingSet:
        index = records.index()
        steps, _ = self.settings.steps(len(index))
        log.info(f"{len(index):,} records ({records.shape}); {steps:,} steps.")
        stream = StagedStream(records.shuffled(index, self.settings.seed), self._shown)
        return TrainingSet(len(index), index.digest, lambda: stream)

    def identity(self) -> dict[str, Any]:
        return super().identity() | {"task": "general distillation"}

    def dev_digest(self) -> str:
        return self._dev.digest()

    def predict(self, inputs: Examples, runtime: Runtime) -> dict[str, np.ndarray]:
        self._outputs = runtime(inputs)  # the teacher's are among them
        return self._outputs

    def _masked_lm_scores(self, prefix: str) -> Scores:
        if not self._fills_masks:
            return {}
        own = {name: self._outputs[prefix + name] for name in ("masked_lm_loss", "masked_lm_guess")}
        scores = score_pretraining(own, self._dev.targets, len(self._dev), len(self._dev))
        return {prefix + name: value for name, value in scores.items() if name != "loss"}

    def score(self, records: Examples, answers: dict[str, np.ndarray]) -> Scores:
        losses = self._network.mean_losses(answers, records)
        losses.pop("label_loss", None)  # it is masked_lm_loss
        return self._masked_lm_scores("") | losses

    def baselines(self, records: Examples, inputs: Examples) -> Scores:
        return self._masked_lm_scores(TEACHER)

    def finish(self, run: Run) -> None:
        compare(run, self.teacher_network, self._network.student, self._dev)
