"""The settings of `run_relations.py`."""

from official_bert.settings import FineTuningSettings, Source, setting


class RelationsSettings(FineTuningSettings):
    for_inference = ("text_column", "text_b_column", "label_column", "tagger_checkpoint")

    train_file: Source = setting(
        None,
        "A table of texts with <e1> and <e2> marks and a label; doccano's entities and relations; "
        "or the files of SemEval-2010, TACRED or WiC.",
    )
    predict_file: Source = setting(
        None, "Texts with marks or with entities, or raw texts if there is a tagger."
    )
    text_column: str | None = setting(None, "The texts' column. Found if it has a usual name.")
    text_b_column: str | None = setting(None, "The column of a second text, which holds <e2>.")
    label_column: str | None = setting(None, "The column of the labels or the relations.")
    tagger_checkpoint: str | None = setting(
        None, "A tagger that finds the entities in the raw texts of predict_file."
    )
    do_predict: bool = setting(False, "Find the relations of predict_file, in predictions.jsonl.")
    max_seq_length: int = setting(
        128,
        "Tokens around two spans. Entities further apart than this have no relation.",
        least=16,
        stored=True,
        section="Relations (a fine-tuned model knows its own)",
    )
    no_relation_label: str | None = setting(
        None,
        "The label that eval_f1 leaves out. Other, no_relation, none and NA need no flag.",
        stored=True,
    )
