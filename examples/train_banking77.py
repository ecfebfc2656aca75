"""Trains, evaluates and exports an intent classifier from DataFrames of Banking77.

  python examples/train_banking77.py BANKING77_FOLDER [output_dir] [model] [epochs]

The folder has train.csv and test.csv; see docs/guides/data.md. It needs pandas.
"""

import sys

import pandas as pd

import official_bert


def main(
    folder: str,
    output_dir: str = "banking77_model",
    name: str = "sentence-transformers/all-MiniLM-L6-v2",
    epochs: str = "3",
) -> None:
    train, test = (pd.read_csv(f"{folder}/{part}.csv") for part in ("train", "test"))
    model = official_bert.train(
        "classification",
        train,
        init_checkpoint=name,
        output_dir=output_dir,
        learning_rate=2e-4,
        num_train_epochs=float(epochs),
    )
    print(f"Test accuracy: {official_bert.evaluate(model, test)['eval_accuracy']:.3f}")
    print(official_bert.predict(model, test.sample(5, random_state=0)))
    print("For TF Serving:", *model.export(f"{output_dir}/served", format="serving"))


if __name__ == "__main__":
    main(*sys.argv[1:])
