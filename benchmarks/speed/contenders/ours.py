"""official_bert, through the code that its scripts and `load` run."""

import sys
from typing import Any

import numpy as np
from prediction import Contender, contender
from protocol import serve, wait_for_tensorflow

import official_bert
from official_bert.process import import_tensorflow_quietly


def train(workload: Any, layout_type: Any = None) -> Contender:
    from official_bert.batching.examples import Examples
    from official_bert.checkpoints.source import open_model
    from official_bert.modeling import BertModel
    from official_bert.settings import HardwareSettings
    from official_bert.tasks.classification.head import Classification
    from official_bert.tasks.pretraining.head import Pretraining
    from official_bert.tasks.question_answering.head import SpanExtraction
    from official_bert.training.hardware import Hardware
    from official_bert.training.loop import Trainer, TrainingOptions

    hardware = Hardware(HardwareSettings.of({"dtype": workload["dtype"]}))
    model, first = open_model(workload["model"]), workload["rounds"][0]
    heads: dict[str, Any] = {"span": SpanExtraction, "pretraining": Pretraining}
    head = heads.get(workload["head"])
    with hardware.scope():
        bert, length = BertModel.for_loading(model.require_config()), workload["max_seq_length"]
        task = head(bert, length) if head else Classification(bert, length, 2)
    model.load_into(task, may_be_new=("",))
    hardware.layout_type = layout_type or hardware.layout_type
    trainer = Trainer(task, TrainingOptions(1000, 100, len(first["input_ids"])), hardware)

    def step(batch: Any) -> None:
        targets = {
            name: np.array(values, np.float32 if "weights" in name else np.int32)
            for name, values in batch["targets"].items()
        }
        ids, mask, segments = (np.array(batch[name]) for name in workload["inputs"])
        trainer.run([trainer.split(Examples.from_padded(ids, mask, segments, targets))])

    inputs = {name: np.array(first[name][:2]) for name in workload["inputs"]}
    return bert(inputs)["sequence_output"][:, 0].numpy().astype(float).tolist(), step


def train_padded(workload: Any) -> Contender:
    """The same step on the 2018 layout: a row of the full length for each sequence."""
    from official_bert.batching import layouts
    from official_bert.training import loop

    length = workload["max_seq_length"]
    vars(layouts)["place"] = lambda sizes, _: np.array([(r, 0) for r in range(len(sizes))], "i4")
    vars(loop)["pack"] = lambda rows, size, weights, _: layouts.pack(rows, size, weights, length)
    return train(workload, layouts.GridLayout)


def multiply(workload: Any) -> Contender:
    import tensorflow as tf

    left, right = (tf.random.normal(shape) for shape in workload["shapes"])
    product = tf.function(tf.matmul)
    return None, lambda count: [product(left, right).shape for _ in range(count)]


def predict(workload: Any) -> Contender:
    """`model` is a model for TensorFlow to run, or an ONNX export."""
    model = official_bert.load(workload["model"], max_seq_length=workload["max_seq_length"])

    def classify(texts: list[str]) -> Any:
        return [list(each["probabilities"].values()) for each in model(texts)]

    return contender(workload, model if workload["embeds"] else classify)


def saved_model(workload: Any) -> Contender:
    import tensorflow as tf
    import tensorflow_text  # noqa: F401  (registers the tokenizer's ops)

    export = tf.saved_model.load(workload["serving"])

    def request(texts: Any) -> Any:
        reply = export.signatures["serving_default"](text=tf.constant(texts))
        return reply["probabilities"].numpy().tolist()

    return contender(workload, request)


def litert(workload: Any) -> Contender:
    import scipy.special
    from ai_edge_litert.interpreter import Interpreter

    from official_bert.tokenization import FullTokenizer

    folder = workload["litert"]
    tokenizer = FullTokenizer(f"{folder}/vocab.txt")
    interpreter = Interpreter(f"{folder}/model.tflite", num_threads=workload["threads"])
    run = interpreter.get_signature_runner()

    def request(texts: Any) -> Any:
        ids = np.array([[tokenizer.cls_id, *tokenizer.encode(texts[0]), tokenizer.sep_id]], "i4")
        outputs = run(input_word_ids=ids, input_mask=ids * 0 + 1, input_type_ids=ids * 0)
        return scipy.special.softmax(outputs["logits"], axis=-1).tolist()

    return contender(workload, request)


def tokenize(workload: Any) -> Contender:
    from official_bert.tokenization import FullTokenizer

    tokenizer = FullTokenizer(workload["vocab_file"])
    return tokenizer.encode(workload["sample"]), lambda lines: list(map(tokenizer.encode, lines))


if __name__ == "__main__":
    if sys.argv[1] != "predict":  # there, `load` decides
        import_tensorflow_quietly()
    kinds = (train, train_padded, multiply, predict, saved_model, litert, tokenize)
    serve({kind.__name__: kind for kind in kinds}, wait_for_tensorflow)
