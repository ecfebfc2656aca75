"""A whole command for transformers: pytorch_sst2.py MODEL DATA_DIR OUTPUT_DIR EPOCHS RATE SEED"""

import sys
from pathlib import Path
from typing import Any

import pytorch
import torch
import transformers

BATCH_SIZE = 32


def main(name: str, data_dir: str, output_dir: str, epochs: str, rate: str, seed: str) -> None:
    torch.manual_seed(int(seed))
    tokenizer = transformers.BertTokenizerFast.from_pretrained(name)
    model = pytorch.HEADS["classifier"].from_pretrained(name).train().to(pytorch.DEVICE)

    def batches(part: str) -> Any:
        lines = Path(data_dir, f"{part}.tsv").read_text().splitlines()[1:]
        texts, labels = zip(*(line.split("\t") for line in lines), strict=True)
        ids = tokenizer(list(texts), truncation=True, max_length=128)["input_ids"]
        rows = [{"input_ids": i, "label": int(n)} for i, n in zip(ids, labels, strict=True)]
        collate = transformers.DataCollatorWithPadding(tokenizer)
        return torch.utils.data.DataLoader(rows, BATCH_SIZE, shuffle=True, collate_fn=collate)

    train = batches("train")
    update = pytorch.updater(model, float(rate), int(epochs) * len(train))
    for _ in range(int(epochs)):
        for batch in train:
            update(batch)
    model.eval().save_pretrained(output_dir)
    with torch.inference_mode():
        dev = map(pytorch.on_device, batches("dev"))
        hits = [model(**batch).logits.argmax(-1) == batch["labels"] for batch in dev]
    print(f"eval_accuracy = {torch.cat(hits).float().mean():.4f}")


if __name__ == "__main__":
    main(*sys.argv[1:])
