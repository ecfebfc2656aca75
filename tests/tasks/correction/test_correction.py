import gzip
import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from official_bert import BertError
from official_bert.tasks.correction import data, edits, metrics
from official_bert.tasks.correction.edits import Lexicon
from official_bert.tasks.correction.noise import ErrorMaker
from official_bert.tasks.correction.settings import CorrectionSettings
from tests.samples import WORDS
from tests.support import DATA, MINI_BERT, needs_shared, refusal
from tests.tasks.correction.sample import EXTRA, OPENER, RIGHT, WRONG, Correction

A, B = WORDS[4:6]
LEXICON = Lexicon(["the", "because", "city", "cities", "walk", "walked", "cannot", "became"])
M2 = """S He go to school
A 1 2|||Verb|||goes|||REQUIRED|||-NONE-|||0
A 4 4|||Punct|||.|||REQUIRED|||-NONE-|||0
A 1 3|||Verb|||attends|||REQUIRED|||-NONE-|||1

S Fine .
A -1 -1|||noop|||-NONE-|||REQUIRED|||-NONE-|||0
"""


def read(folder, name, **files):
    for own, content in files.items():
        (folder / f"a.{own}").write_text(content)
    return [one[:2] for one in data.read(str(folder / f"a.{name}"), CorrectionSettings()).records]


@pytest.mark.parametrize(
    ("wrong", "right", "tags"),
    [
        ("two city", "two cities", ["KEEP", "ENDING y>ies"]),
        ("Becuase i can not", "Because I cannot", ["SPELL", "CAPITALIZE", "MERGE", "KEEP"]),
        ("is a the cat", "It is the dog .", ["PREPEND It", "DELETE", "KEEP", "REPLACE dog"]),
    ],
)
def test_an_edit_gets_its_most_general_tag(wrong, right, tags):
    assert edits.tags_between(wrong.split(), right.split(), LEXICON) == tags


SOME_WORDS = st.lists(
    st.sampled_from([*LEXICON.words, "The", "can", "not", ",", "("]), min_size=1, max_size=7
)


@given(SOME_WORDS, SOME_WORDS)
def test_passes_of_tags_reach_any_correction(words, target):
    for _ in range(15):
        words = edits.apply(words, edits.tags_between(words, target, LEXICON), LEXICON)
    assert words == target


@given(SOME_WORDS, SOME_WORDS, st.sampled_from([" ", "  ", "\n", "\u00a0"]))
def test_edits_give_the_corrected_words_and_touch_nothing_else(words, target, gap):
    text = f"\t{gap.join(words)} "
    found = list(edits.text_edits(text, edits.word_spans(text), target))
    corrected = edits.with_edits(text, found)
    assert edits.words_in(corrected) == target
    assert all(text[start:end] == original for start, end, original, _ in found)
    assert all(one.end <= later.start for one, later in zip(found, found[1:], strict=False))
    assert (corrected[0], corrected[-1]) == ("\t", " ") and (corrected == text) == (words == target)


@pytest.mark.parametrize(
    ("text", "words", "corrected"),
    [
        ("Well  he go(home)", "Well , he goes ( home ) .", "Well,  he goes(home)."),
        ("Well he go .", "Well , he goes .", "Well , he goes ."),
        ("a, the\ncat", "a cat", "a\ncat"),
        ("the the end, now", "the end now", "the end now"),
        ('Say "go home" now', 'Say , " go home , " now', 'Say, "go home," now'),
        (
            'Say "cat," (or "a dogs").',
            'Say " a cat " ( or " dogs " ) now .',
            'Say "a cat" (or "dogs") now.',
        ),
        ("Say 'a apple' now", "Say ' an apple ' now", "Say 'an apple' now"),
        ("Go to - the home—it is", "Go - home — as it is", "Go - home—as it is"),
        ("Use the .NET", "Use . NET", "Use .NET"),
        ("Well\nhe is\nthe here", "Well , he is here", "Well,\nhe is\nhere"),
    ],
)
def test_spaces_follow_the_text(text, words, corrected):
    found = edits.text_edits(text, edits.word_spans(text), words.split())
    assert edits.with_edits(text, found) == corrected


def test_no_edit_can_fall_inside_an_emoji_or_a_word():
    words = ["❤️", "👨‍👩‍👧", "👍🏽", "🇩🇪", "co\xadoperate", "it", "'s", "n't", "o'clock"]
    assert edits.words_in(" ".join(words)) == words


def test_m2_parallel_files_and_tables_agree(tmp_path):
    both = ["He goes to school .", "He attends school"]
    assert read(tmp_path, "m2", m2=M2) == [("He go to school", both), ("Fine .", ["Fine ."])]
    lined_up = read(tmp_path, "src", src="He go to school\n\n", ref0=both[0], ref1=both[1])
    assert lined_up == [("He go to school", both)]
    one = [("He go to school", both[:1])]
    assert read(tmp_path, "csv", csv=f"incorrect,correct\nHe go to school,{both[0]}\n") == one
    assert read(tmp_path, "txt", txt="It rains. We stay in.\n") == [
        ("It rains.", ()),
        ("We stay in.", ()),
    ]


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"src": "a\nb\n", "tgt": "a\n"}, r"a.src has 2 lines, but .*a.tgt has 1"),
        ({"src": "a\n"}, "has no a.tgt or a.ref0 beside it"),
        ({"m2": M2.replace("A 4 4", "A 4 9")}, "line 3: the edit goes from word 4 to 9, of 4"),
        ({"m2": M2.replace("|||1\n", "|||0\n")}, "line 4: the edit overlaps"),
        ({"m2": "S a\nA one|||b\n"}, "line 2: an edit of M2 looks like"),
        ({"csv": "text,correction\na,b\nc,\n"}, "line 3: the correction is empty"),
        ({"jsonl": '{"text": "a", "corrections": []}'}, "line 1: the correction is empty"),
        ({"jsonl": '{"text": ["a", "b"], "target": ["a", "c"]}'}, "line 1: the text is a list"),
    ],
)
def test_bad_input_names_its_place(files, message, tmp_path):
    with pytest.raises(BertError, match=message):
        read(tmp_path, next(iter(files)), **files)


def test_parallel_files_may_be_compressed(tmp_path):
    for name, line in (("src", b"a go\n"), ("tgt", b"a goes\n")):
        (tmp_path / f"a.{name}.gz").write_bytes(gzip.compress(line))
    assert read(tmp_path, "src.gz") == [("a go", ["a goes"])]


@pytest.mark.parametrize("flag", ["clean_file", "predict_file"])
def test_m2_does_not_pass_for_texts(flag, tmp_path):
    (path := tmp_path / "a.m2").write_text(M2 * 2)
    flags = {"init_checkpoint": MINI_BERT, "output_dir": tmp_path / "out", "train_file": path}
    flags |= {flag: path, "do_predict": flag == "predict_file"}
    assert "a.m2 is M2" in refusal("run_corrector", "--do_train", **flags)


def test_a_held_out_sentence_may_be_deleted_whole(tmp_path):
    (path := tmp_path / "held_out.jsonl").write_text('{"text": "Bye .", "corrections": [""]}')
    assert data.read(str(path), CorrectionSettings()).records == [("Bye .", [""], 1)]


def test_a_lone_column_of_corrections_is_clean_prose(tmp_path):
    assert read(tmp_path, "csv", csv="correction\nIt is late.\n") == [("It is late.", ())]


def test_errors_are_made_at_about_their_rate_and_follow_the_pairs():
    words = "Yesterday the children walked to the cities , because it was warm .".split()  # noqa: SIM905
    maker, draw = ErrorMaker(LEXICON, [(["hot"], ["warm"])], 0.15), random.Random(0)
    made = [maker(words, draw) for _ in range(300)]
    errors = sum(len(edits.differences(words, own)) for own in made) / (300 * len(words))
    assert 0.06 < errors < 0.2 and 0.3 < made.count(words) / 300 < 0.5
    assert any("hot" in own for own in made)


@needs_shared
@pytest.mark.parametrize(("split", "published"), [("dev", 38.21), ("test", 40.54)])
def test_gleu_of_the_unchanged_text_is_jflegs(split, published):
    sentences = data.read(str(DATA / "jfleg" / f"{split}.src"), CorrectionSettings()).records
    assert round(100 * metrics.gleu(sentences, [one.text for one in sentences]), 2) == published


def test_long_sentences_are_read_a_few_at_a_time(trained, monkeypatch):
    model, sizes = trained(Correction).model, []
    monkeypatch.setattr(model._task, "_one_pass", lambda own, *_: sizes.append(len(own)) or own)
    assert len(model([f"{A} " * 2000] * 6 + [""])) == 7 and model("")["edits"] == []
    assert sizes == [2, 2, 2]


def test_text_outside_an_edit_stays_as_typed(trained):
    model, text = (
        trained(Correction).model,
        f"  {OPENER}\t{A} {WRONG}  {EXTRA} {B.title()}\u00a0{A}\n\n{WRONG}   {B}",
    )
    answer = model(text)
    assert answer["corrected"] == f"  {OPENER},\t{A} {RIGHT} {B.title()}\u00a0{A}\n\n{RIGHT}   {B}"
    assert model(text, min_edit_probability=1) == {"corrected": text, "edits": []}
