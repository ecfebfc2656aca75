"""The page and the API reference, in Chromium."""

import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

import official_bert
from tests.server.support import Shouter, loaded, serving
from tests.tasks.coreference.sample import Coreference
from tests.tasks.correction.sample import Correction
from tests.tasks.relations.sample import PEOPLE, THINGS, Relations
from tests.tasks.summarization.sample import Abstractive

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "<img src=x onerror='document.title=1'><b>"
TEXT = f"😀😀 the dog sees the fox {MARKUP} in new york. 😀 the cat hides in rome."

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not CHROMIUM, reason="needs chromium on PATH")]


@pytest.fixture(scope="module")
def tab():
    with sync_playwright() as playwright:
        offline = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=offline)
        tab = browser.new_page()
        tab.faults, tab.addresses = [], []
        tab.on("pageerror", lambda error: tab.faults.append(error))
        tab.on("request", lambda request: tab.addresses.append(request.url))
        yield tab
        browser.close()


@pytest.fixture
def page(tab):
    yield tab
    faults, addresses, tab.faults, tab.addresses = tab.faults, tab.addresses, [], []
    assert not faults
    assert addresses and all(url.startswith("http://127.0.0.1:") for url in addresses)


def run(page, **fields):
    for name, text in fields.items():
        page.fill(f"textarea[name={name}]", text)
    page.click("#send")
    page.wait_for_selector("#result:not(:empty), #error:not(:empty)")
    assert page.locator("img, b").count() == 0
    return page.locator("#result")


def marks_in(result):
    return result.locator("mark").evaluate_all(
        "all => all.map(m => [m.textContent, m.dataset.label])"
    )


def test_entities_are_highlighted_and_markup_stays_text(page, served):
    page.goto(served("tagging").url)
    result, spans = run(page, text=TEXT), loaded("tagging")(TEXT)
    assert len(spans) > 1
    assert marks_in(result) == [[span["text"], span["label"]] for span in spans]
    assert result.locator("p").text_content() == TEXT


def test_an_answer_is_highlighted_in_its_context(page, served):
    page.goto(served("question_answering").url)
    result = run(page, question="who hides?", context=TEXT)
    answer = loaded("question_answering")("who hides?", TEXT)
    assert result.locator("mark").all_text_contents() == [answer["answer"]]
    assert result.locator("p").text_content() == TEXT


@pytest.mark.parametrize(
    ("task", "fields", "heading"),
    [
        ("classification", {"text": "dog", "text_b": "cat"}, lambda m: m("dog", "cat")["label"]),
        ("multi_label", {"text": "dog"}, lambda m: ", ".join(m("dog")["labels"]) or "No label"),
        ("regression", {"text": "dog"}, lambda m: f"{m('dog'):#.4g}"),
        ("multiple_choice", {"context": "dog", "choices": f"{MARKUP}\n\n"}, lambda m: MARKUP),
        ("summarization", {"text": MARKUP}, lambda m: MARKUP),
        ("pretraining", {"text": "the [MASK]"}, lambda m: m("the [MASK]")[0]["token"]),
        ("embedding", {"text": "dog"}, lambda m: f"A vector of {len(m('dog'))} numbers"),
    ],
)
def test_each_task_shows_its_answer(page, served, task, fields, heading):
    page.goto(served(task).url)
    assert run(page, **fields).locator("> *").first.text_content() == heading(loaded(task))


@pytest.fixture
def ask(page, trained, sample):
    """From a text to what the page shows, and the model's own answer."""
    with serving(model := trained(sample).model) as client:
        page.goto(client.url)
        yield lambda text: (run(page, text=text), model(text))


@pytest.mark.parametrize("sample", [Relations])
def test_a_relation_is_shown_with_its_rivals(ask):
    result, answer = ask(f"<e1>{PEOPLE[0]}</e1> <e2>{THINGS[0]}</e2> {MARKUP}")
    assert result.locator("h2").text_content() == answer["label"]
    assert set(result.locator("td:first-child").all_text_contents()) == {*answer["probabilities"]}


@pytest.mark.parametrize("sample", [Coreference])
def test_mentions_carry_their_clusters_number(ask, sample):
    result, clusters = ask(text := f"😀 {sample.dev[0]['text']}{MARKUP}")
    numbered = [(m["start"], m["text"], str(n)) for n, own in enumerate(clusters, 1) for m in own]
    assert len(clusters) > 1 and marks_in(result) == [mark for _, *mark in sorted(numbered)]
    assert result.locator("p").text_content() == text


@pytest.mark.parametrize("sample", [Correction])
def test_edits_are_marked_in_the_typed_text(ask, sample):
    result, answer = ask(text := f"😀 {' '.join(row['text'] for row in sample.dev[:3])} {MARKUP}")
    assert result.locator("p").all_text_contents() == [answer["corrected"], text]
    edits = [[edit["original"], edit["replacement"].strip() or "×"] for edit in answer["edits"]]
    assert edits and marks_in(result) == edits


@pytest.mark.parametrize("sample", [Abstractive])
def test_a_written_summary_is_shown(ask, sample):
    result, answer = ask(sample.dev[0]["source"])
    assert answer["summary"] and result.text_content() == answer["summary"]


def test_documents_are_reranked(page, served):
    page.goto(served("embedding").url)
    page.get_by_role("button", name="Rerank").click()
    result = run(page, query="the dog", documents=f"{MARKUP}\nthe dog")
    assert result.locator("td:first-child").all_text_contents() == ["the dog", MARKUP]


def test_an_index_is_searched(page, tmp_path):
    rows = [{"id": MARKUP, "text": MARKUP}, {"id": "d", "text": "the dog"}]
    index = official_bert.build_index(rows, tmp_path / "index", loaded("embedding"))
    with serving(index.model, index=index) as client:
        page.goto(client.url)
        cells = run(page, query="the dog").locator("td:first-child").all_text_contents()
    assert cells == [hit.id + hit.text for hit in index.search("the dog")]


def test_the_key_is_asked_for_and_refusals_are_shown(page):
    with serving(Shouter(), api_key="s3cret") as client:
        page.goto(client.url)
        for key in ("wrong", "s3cret"):
            page.fill("#key", key)
            page.press("#key", "Enter")
            expect(page.locator("#error")).to_have_text("That key is wrong." * (key == "wrong"))
        assert MARKUP.upper() in run(page, text=MARKUP).text_content()
        run(page, text="refuse")
        expect(page.locator("#error")).to_have_text("It is refused.")
        expect(page.locator("#result")).to_be_hidden()


def test_the_api_reference_runs_its_example(page, served):
    page.goto(f"{served('regression').url}/docs")
    page.get_by_text("/v1/models/bert:predict").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"predictions"')
