"""Sends new text to the demo's two exports. This needs TensorFlow, but not official_bert."""

import sys

import tensorflow as tf
import tensorflow_text  # noqa: F401  (registers the tokenizer's ops)

MESSAGES = [
    "You billed my card for a table that I never ordered.",
    "It has been two weeks and the parcel is still not here.",
    "The handle of the pan is broken.",
]
NOTICE = "Your carpet was shipped from Geneva on Sunday, and we charged 140 euros."
QUESTIONS = ["Where was it sent from?", "When was it sent?", "How much did it cost?"]


def main(serving_dir: str) -> None:
    classifier = tf.saved_model.load(f"{serving_dir}/classifier/1")
    reply = classifier.signatures["serving_default"](text=tf.constant(MESSAGES))
    labels, probabilities = reply["label"].numpy(), reply["probabilities"].numpy()
    for message, label, row in zip(MESSAGES, labels, probabilities, strict=True):
        print(f"{message}\n    {label.decode()} ({row.max():.0%})")

    answerer = tf.saved_model.load(f"{serving_dir}/answerer/1")
    reply = answerer.signatures["serving_default"](
        question=tf.constant(QUESTIONS), context=tf.constant([NOTICE] * len(QUESTIONS))
    )
    print(f"\n{NOTICE}")
    for question, answer in zip(QUESTIONS, reply["answer"].numpy(), strict=True):
        print(f"    {question} {answer.decode()}")


if __name__ == "__main__":
    main(sys.argv[1])
