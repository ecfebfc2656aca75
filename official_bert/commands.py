"""A whole run or export, from its settings. The scripts and the Python API both end here.

Exporters and labelling are imported where they are used, since most runs need neither.
"""

from collections.abc import Callable
from typing import Any

from official_bert import tasks
from official_bert.checkpoints.formats.onnx_folder import OnnxWeights
from official_bert.checkpoints.source import ModelSource, Overrides, StoredTask, open_model
from official_bert.errors import log, require
from official_bert.export.settings import ExportSettings, FormatSettings
from official_bert.settings import FineTuningSettings, TrainingSettings
from official_bert.tasks.classification import glue_tasks
from official_bert.tasks.classification.labels import head_labels
from official_bert.tasks.classification.settings import ClassificationSettings
from official_bert.tasks.distillation.self_training import SelfTraining
from official_bert.tasks.model import runtime_of, stored_task
from official_bert.training import assessment, repeats
from official_bert.training.onnx_predictor import OnnxPredictor
from official_bert.training.output_dir import OutputDir
from official_bert.training.run import Run
from official_bert.training.runtime import Evaluation, Runtime


def _wanted_lists(settings: Any) -> dict[str, Callable[[Any], Any]]:
    """What chooses the rows of each file of rows to check or to label."""
    if not (settings.given("do_audit") or settings.given("num_to_label")):
        return {}
    from official_bert.tasks.classification import labelling

    audit = {labelling.AUDIT_FILE: labelling.audit} if settings.do_audit else {}
    return audit | ({labelling.TO_LABEL_FILE: labelling.select} if settings.num_to_label else {})


def run_task(settings: Any) -> Any:
    """Returns the run, unless the settings ask only for rows to check or to label."""
    with assessment.collecting_warnings() as warnings:
        lists = _wanted_lists(settings)
        folder = OutputDir(settings)
        folder.refuse_to_overwrite_inputs(list(lists))
        for name, choose in lists.items():
            if not settings.given("num_folds"):  # the folds' models audit better
                choose(settings).write(folder.file(name))
        has_run = any(map(settings.given, ("do_train", "do_eval", "do_predict", "export_dir")))
        return _run_and_assess(settings, warnings) if has_run or not lists else None


def label_rows(settings: Any) -> Any:
    from official_bert.tasks.classification import labelling

    return labelling.audit(settings) if settings.do_audit else labelling.select(settings)


def _execute(settings: TrainingSettings) -> Run:
    name = next(name for name in tasks.FOLDERS if tasks.settings_type(name) is type(settings))
    self_trains = isinstance(settings, ClassificationSettings) and settings.unlabeled_file
    run = Run(
        SelfTraining if self_trains and settings.do_train else tasks.task_type(name), settings
    )
    run.execute()
    return run


def _run_and_assess(settings: Any, warnings: list[str]) -> Run:
    """The run in `output_dir` comes first, since it checks every input."""
    if has_seeds := settings.given("num_seeds", 1) > 1:
        settings = repeats.evaluating(settings)
    run = _execute(settings)
    is_chief, further = run.hardware.is_chief, {}
    if settings.overwrite_output_dir and is_chief:
        repeats.discard(settings.output_dir)
    if (export_dir := settings.given("export_dir")) and is_chief:
        from official_bert.export import serving

        # Loaded again, because the network in use may be distributed or in half precision.
        log.info(f"Exported {serving.export_serving(stored_task(run.model), export_dir)[0]}")
    report = assessment.assess(run) if is_chief else None
    if has_seeds:
        further["seeds"] = repeats.over_seeds(settings, run, _execute)
    if settings.given("num_folds"):
        further["folds"], out_of_fold = repeats.over_folds(settings, _execute)
        if out_of_fold and is_chief:
            from official_bert.tasks.classification import labelling

            labelling.audit(settings, out_of_fold).write(run.folder.file(labelling.AUDIT_FILE))
    if report:
        assessment.publish(run, report, further, warnings)
    return run


def _as_classifier(model: ModelSource, settings: FormatSettings) -> ModelSource:
    """`--labels` and `--text_pair` win over those of the named task."""
    outputs = model.classifier_outputs
    require(
        outputs,
        "--task_name, --labels and --text_pair describe a classifier or regressor, but the "
        "model has no such head. Drop them, or fine-tune it first.",
    )
    path = model.weights.path if model.weights else ""
    head = f"{path} has " + (f"{outputs} classes" if outputs > 1 else "one score")
    if settings.task_name:
        task = glue_tasks.find_task(settings.task_name)
        require(
            outputs == len(task.labels or ["score"]),
            f"{head}, which does not fit {task.name}. Check --task_name.",
        )
        names = head_labels(model.metadata, task.name, task.labels, False) if task.labels else None
        model = model.with_metadata(task_name=task.name, labels=names, text_pair=task.text_pair)
    if settings.labels is not None:
        names = [label.strip() for label in settings.labels.split(",")]
        fit = all(names) and len(set(names)) == len(names) == outputs > 1
        require(fit, f"{head}. --labels must give each class one name of its own.")
        model = model.with_metadata(labels=names)
    return model.with_metadata(text_pair=settings.given("text_pair", model.metadata.text_pair))


def _dev_set(stored: StoredTask, settings: FormatSettings) -> Callable[[Runtime], dict[str, float]]:
    """Reads `eval_file`, and gives what scores a runtime on it."""
    name = str(stored.model.metadata.task)
    kind = tasks.settings_type(name)
    require(
        issubclass(kind, FineTuningSettings) and not stored.model.metadata.objective,
        f"--eval_file scores a fine-tuned model, but this one's task is {name}. Drop it.",
    )
    own = {"do_eval": True, "eval_file": settings.eval_file, "output_dir": settings.export_dir}
    task = tasks.task_type(name).create(kind.of(own), stored.model)
    task.prepare(None)
    dev = task.read_dev()
    return lambda runtime: Evaluation(task, dev, runtime)()


def _export_onnx(stored: StoredTask, settings: FormatSettings) -> list[str]:
    from official_bert.export.onnx import export_onnx

    score = _dev_set(stored, settings) if settings.eval_file else None
    scores: dict[str, dict[str, float]] = {}

    def compare(weights: OnnxWeights) -> dict[str, Any]:
        if score:
            scores.update(model=score(runtime_of(stored)), export=score(OnnxPredictor(weights)))
        return scores

    written = export_onnx(stored, settings.export_dir, settings.int8, compare)
    for name, before in scores.get("model", {}).items():
        after = scores["export"][name]
        log.info(f"{name}: the model {before:.4f}, the export {after:.4f} ({after - before:+.4f})")
    if settings.int8 and not score:
        log.info("int8 changes the answers a little. To see how much, add --eval_file.")
    return written


def export(model: ModelSource, settings: FormatSettings) -> list[str]:
    """Returns the paths that were written. The settings may say more than the model records."""
    from official_bert.export import hub, huggingface, litert, mean_pooling, serving, tf1

    if settings.task_name or settings.given_names & {"labels", "text_pair"}:
        model = _as_classifier(model, settings)
    if names := sorted(settings.given_names.intersection(settings.stored())):
        require(
            model.has_span_head,
            f"Flags such as --{names[0]} are for question answering, but the model has no "
            "such head. Drop them.",
        )
        model = model.with_metadata(**{name: settings.given(name) for name in names})
    folder, length = settings.export_dir, settings.max_seq_length
    if settings.format in ("huggingface", "tf1"):
        model = mean_pooling.reading_cls(model)
    match settings.format:
        case "hub":
            written = hub.export_hub(model, folder, length, settings.archive)
        case "serving":
            written = serving.export_serving(stored_task(model, length), folder)
        case "huggingface":
            written = huggingface.export_huggingface(stored_task(model, length), folder)
        case "tf1":
            written = tf1.export_tf1(stored_task(model, length), folder)
        case "onnx":
            written = _export_onnx(stored_task(model, length), settings)
        case _:
            written = litert.export_litert(stored_task(model, length), folder, settings.int8)
    for path in written:
        log.info(f"Wrote {path}")
    return written


def export_model(settings: ExportSettings) -> None:
    export(open_model(settings.init_checkpoint).resolved(Overrides.of(settings)), settings)
