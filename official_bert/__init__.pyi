# Written by `make generated`, from the settings classes.
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, Literal, TypedDict, Unpack, overload

from official_bert.api import audit, evaluate, load, predict, select_to_label
from official_bert.errors import BertError
from official_bert.search import build_index, open_index
from official_bert.tasks.model import Model

__version__: str
__all__ = [
    "BertError",
    "audit",
    "build_index",
    "evaluate",
    "load",
    "open_index",
    "predict",
    "select_to_label",
    "train",
]

_Path = str | PathLike[str]
_Text = str | int | Sequence[str] | Mapping[str, float]

class _Training(TypedDict, total=False):
    eval_data: Any
    output_dir: _Path
    do_train: bool
    overwrite_output_dir: bool
    train_batch_size: int
    learning_rate: float
    seed: int
    save_checkpoints_steps: int
    eval_steps: int
    grow_embeddings: bool
    gradient_accumulation_steps: int
    recompute_activations: bool
    lora_rank: int
    tpu_name: str
    tpu_zone: str
    gcp_project: str
    iterations_per_loop: int
    distribution_strategy: Literal["auto", "one_device", "mirrored", "multi_worker_mirrored", "tpu"]
    dtype: Literal["fp32", "fp16", "bf16"]
    xla: bool
    deterministic: bool
    use_tpu: bool
    master: str
    num_tpu_cores: int
    optimizer: Literal["adamw", "lamb", "muon"]
    lr_schedule: Literal["linear", "wsd"]
    decay_proportion: float
    adam_beta1: float
    adam_beta2: float
    adam_epsilon: float
    weight_decay: float
    max_grad_norm: float
    init_checkpoint: _Path
    bert_config_file: _Path
    vocab_file: _Path
    do_lower_case: bool
    allow_casing_mismatch: bool
    model_language: str
    encoding: str
    delimiter: str

class _FineTuning(_Training, total=False):
    train_file: Any
    eval_file: Any
    predict_file: Any
    do_eval: bool
    do_predict: bool
    held_out_fraction: float
    predict_dir: _Path
    eval_batch_size: int
    predict_batch_size: int
    num_train_epochs: float
    warmup_proportion: float
    keep_best: bool
    best_metric: str
    early_stopping_patience: int
    num_folds: int
    num_seeds: int
    export_dir: _Path

class _Classification(_FineTuning, total=False):
    problem_type: Literal["auto", "single_label", "multi_label", "regression"]
    max_seq_length: int
    doc_stride: int
    class_weights: _Text
    classifier_pooling: Literal["cls", "mean"]
    head_init: Literal["random", "probe"]
    keep_labels: _Text
    calibrate: bool
    abstain_below: float
    do_audit: bool
    num_to_label: int
    unlabeled_file: Any
    text_column: _Text
    text_b_column: _Text
    label_column: _Text
    skip_labels: _Text
    task_name: str
    data_dir: _Path
    xnli_language: str
    xnli_train_language: str

class _QuestionAnswering(_FineTuning, total=False):
    n_best_size: int
    verbose_logging: bool
    ensemble_checkpoints: _Text
    max_seq_length: int
    doc_stride: int
    max_query_length: int
    max_answer_length: int
    version_2_with_negative: bool
    null_score_diff_threshold: float

class _Tagging(_FineTuning, total=False):
    predict_format: Literal["auto", "conll", "text"]
    text_column: _Text
    labels: str
    keep_labels: _Text
    label_column: _Text
    max_seq_length: int
    document_context: bool
    freeze_encoder: bool

class _MultipleChoice(_FineTuning, total=False):
    text_column: _Text
    choice_columns: _Text
    label_column: _Text
    max_seq_length: int

class _Summarization(_FineTuning, total=False):
    text_column: _Text
    label_column: _Text
    alternative_summaries: bool
    max_seq_length: int
    num_sentences: int
    abstractive: bool
    decoder_layers: int
    decoder_start: Literal["encoder", "random"]
    decoder_learning_rate: float
    label_smoothing: float
    max_summary_length: int
    num_beams: int
    length_penalty: float
    block_trigrams: bool

class _Relations(_FineTuning, total=False):
    text_column: _Text
    text_b_column: _Text
    label_column: _Text
    tagger_checkpoint: _Path
    max_seq_length: int
    no_relation_label: str

class _Coreference(_FineTuning, total=False):
    text_column: _Text
    label_column: _Text
    head_learning_rate: float
    max_seq_length: int
    singletons: bool

class _Correction(_FineTuning, total=False):
    clean_file: Any
    text_column: _Text
    label_column: _Text
    error_rate: float
    max_tags: int
    head_learning_rate: float
    max_seq_length: int
    min_edit_probability: float
    max_passes: int

class _Embedding(_FineTuning, total=False):
    text_column: _Text
    text_b_column: _Text
    negative_columns: _Text
    label_column: _Text
    max_seq_length: int
    pooling: Literal["mean", "cls", "max", "lasttoken"]
    query_prompt: str
    document_prompt: str
    prompt_name: str
    matryoshka_dims: str
    num_hard_negatives: int
    similarity_scale: float

class _Pretraining(_Training, total=False):
    objective: Literal[
        "bert",
        "roberta",
        "albert",
        "spanbert",
        "electra",
        "xlnet",
        "xlm",
        "deberta",
        "deberta_v3",
        "no_next_sentence",
        "left_to_right",
    ]
    generator_size: float
    input_file: Any
    eval_file: Any
    text_column: _Text
    max_seq_length: int
    max_predictions_per_seq: int
    do_eval: bool
    eval_batch_size: int
    max_eval_steps: int
    num_train_steps: int
    num_warmup_steps: int
    initializer: Literal["normal", "structured"]
    masked_lm_prob: float
    softmax_samples: int

class _Distillation(_FineTuning, total=False):
    teacher_checkpoint: _Path
    teacher_config_file: _Path
    teacher_labels: _Text
    teacher_cache_dir: _Path
    recipe: Literal["soft_targets", "distilbert", "tinybert"]
    temperature: float
    soft_target_weight: float
    label_weight: float
    cosine_weight: float
    embedding_weight: float
    hidden_state_weight: float
    attention_weight: float
    input_file: Any
    max_eval_steps: int
    unlabeled_file: Any
    augment_factor: int
    augment_checkpoint: _Path
    max_seq_length: int
    doc_stride: int
    num_train_steps: int
    num_warmup_steps: int
    text_column: _Text
    text_b_column: _Text
    label_column: _Text
    skip_labels: _Text
    task_name: str
    data_dir: _Path
    xnli_language: str
    xnli_train_language: str

@overload
def train(
    task: Literal["classification", "multi_label", "regression"],
    data: Any = ...,
    **kw: Unpack[_Classification],
) -> Model: ...
@overload
def train(
    task: Literal["question_answering"], data: Any = ..., **kw: Unpack[_QuestionAnswering]
) -> Model: ...
@overload
def train(task: Literal["tagging"], data: Any = ..., **kw: Unpack[_Tagging]) -> Model: ...
@overload
def train(
    task: Literal["multiple_choice"], data: Any = ..., **kw: Unpack[_MultipleChoice]
) -> Model: ...
@overload
def train(
    task: Literal["summarization", "abstractive_summarization"],
    data: Any = ...,
    **kw: Unpack[_Summarization],
) -> Model: ...
@overload
def train(task: Literal["relations"], data: Any = ..., **kw: Unpack[_Relations]) -> Model: ...
@overload
def train(task: Literal["coreference"], data: Any = ..., **kw: Unpack[_Coreference]) -> Model: ...
@overload
def train(task: Literal["correction"], data: Any = ..., **kw: Unpack[_Correction]) -> Model: ...
@overload
def train(task: Literal["embedding"], data: Any = ..., **kw: Unpack[_Embedding]) -> Model: ...
@overload
def train(task: Literal["pretraining"], data: Any = ..., **kw: Unpack[_Pretraining]) -> Model: ...
@overload
def train(task: Literal["distillation"], data: Any = ..., **kw: Unpack[_Distillation]) -> Model: ...
