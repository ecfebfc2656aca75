"""`official_bert.load` in a few lines: python examples/python_api.py [model] [attention.png]"""

import sys

import official_bert


def main(name: str = "google/bert_uncased_L-2_H-128_A-2", picture: str = "attention.png") -> None:
    model = official_bert.load(name)
    (guess,) = model("The train left the [MASK] at noon.")
    print("Likeliest:", guess["probabilities"])
    print("Vectors:", model.embed(["A short text.", "And a second one."]).shape)
    model.attention("The train left the station at noon.").plot(picture, layer=0)
    print("Wrote", picture)


if __name__ == "__main__":
    main(*sys.argv[1:])
