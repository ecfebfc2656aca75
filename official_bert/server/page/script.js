// Texts reach the page only as text nodes and attribute values, never as markup.

const MOST_BARS = 20;
const HINTS = { choices: "one a line", documents: "one a line" };
const byId = (id) => document.getElementById(id);
let info, mode;

function element(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  node.append(...children);
  return node;
}

async function call(path, body) {
  const key = byId("key").value.trim();
  const response = await fetch(path, {
    method: body ? "POST" : "GET",
    headers: { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) },
    body: body && JSON.stringify(body),
  });
  const content = await response.json();
  if (response.ok) return content;
  throw Object.assign(new Error(content.error), { status: response.status });
}

const heading = (text) => element("h2", { dir: "auto" }, text);
const asJson = (value) => [element("pre", {}, JSON.stringify(value, null, 2))];

// Offsets count code points, but a JavaScript string counts an emoji as two.
function highlighted(text, spans) {
  const characters = Array.from(text), nodes = [];
  const labels = [...new Set(spans.map((span) => span.label))].sort();
  let done = 0;
  for (const { start, end, label, score } of spans) {
    const words = characters.slice(start, end).join("");
    const mark = element("mark", score === undefined ? {} : { title: `Score ${score.toFixed(3)}` }, words);
    if (label) {
      mark.dataset.label = label;
      mark.style.setProperty("--hue", 210 + 137 * labels.indexOf(label));
    }
    nodes.push(characters.slice(done, start).join(""), mark);
    done = end;
  }
  const rest = characters.slice(done).join("");
  return element("p", { className: "text", dir: "auto" }, ...nodes, rest);
}

// Marks cannot nest, so a span inside another is left out.
function outermost(spans) {
  let done = 0;
  const ordered = spans.sort((a, b) => a.start - b.start || b.end - a.end);
  return ordered.filter(({ start, end }) => start >= done && (done = end));
}

// Each row is [what is scored, its score].
function scored(rows, withBars) {
  const cell = (...children) => element("td", { dir: "auto" }, ...children);
  const line = ([name, value]) => {
    const bar = withBars ? [cell(element("progress", { value }))] : [];
    return element("tr", {}, cell(...[name].flat()), ...bar, cell(value.toFixed(3)));
  };
  return element("table", {}, ...rows.map(line));
}

function bars(names, probabilities) {
  const rows = names.map((name, index) => [name, probabilities[index]]);
  return scored(rows.sort((a, b) => b[1] - a[1]).slice(0, MOST_BARS), true);
}

// The rows of an answer that has a list for each field.
function listed({ count, ...lists }) {
  const row = (i) => Object.fromEntries(Object.entries(lists).map(([key, all]) => [key, all[i]]));
  return Array.from({ length: count }, (_, index) => row(index));
}

// A hit has an answer if the server has a reader.
function hitRow({ id, title, answer, text, score }) {
  const source = element("small", {}, title ? `${id}: ${title}` : id);
  const found = answer ? [element("div", {}, element("mark", {}, answer))] : [];
  return [[source, ...found, text], score];
}

// From an answer and its inputs to elements. Any other task's answer is shown as JSON.
const VIEWS = {
  classification: (a) => [heading(a.label || "Not sure"), bars(info.labels, a.probabilities)],
  multi_label: (a) => [
    heading(a.labels.filter(Boolean).join(", ") || "No label"),
    bars(info.labels, a.probabilities),
  ],
  regression: (score) => [heading(score.toPrecision(4))],
  question_answering: (a, { context }) => [
    heading(a.answer || "No answer"),
    highlighted(context, a.answer ? [a] : []),
  ],
  tagging: (a, { text }) => [heading(`${a.count} found`), highlighted(text, listed(a))],
  multiple_choice: (a, { choices }) => [heading(a.choice), bars(choices, a.probabilities)],
  summarization: (summary) => [highlighted(summary, [])],
  abstractive_summarization: (summary) => [highlighted(summary, [])],
  relations: (a) => [heading(a.label), bars(info.labels, a.probabilities)],
  coreference: (clusters, { text }) => [
    heading(`${clusters.length} found`),
    highlighted(text, outermost(clusters.flatMap((own, i) => own.map((m) => ({ ...m, label: `${i + 1}` }))))),
  ],
  correction: ({ corrected, edits }, { text }) => [
    highlighted(corrected, []),
    heading(`${edits.length} edited`),
    highlighted(text, edits.map((edit) => ({ ...edit, label: edit.replacement.trim() || "×" }))),
  ],
  pretraining: (a) =>
    listed(a).flatMap((mask) => [heading(mask.token), bars(mask.candidates, mask.probabilities)]),
  embedding: (vector) => [
    heading(`A vector of ${vector.length} numbers`),
    element("pre", {}, vector.map((value) => value.toFixed(4)).join(" ")),
  ],
};

function modes() {
  const text = { dtype: "DT_STRING", shape: [] }, view = VIEWS[info.task] ?? asJson;
  const predict = {
    title: "Predict",
    inputs: info.inputs,
    path: `v1/models/${encodeURIComponent(info.model_name)}:predict`,
    body: (row) => ({ signature_name: "text", instances: [row] }),
    view: (answer, row) => view(answer.predictions[0], row),
  };
  const rerank = {
    title: "Rerank",
    inputs: { query: text, documents: { ...text, shape: [-1] } },
    path: "v1/rerank",
    body: (row) => row,
    view: ({ results }, { documents }) => [
      scored(results.map((one) => [documents[one.index], one.relevance_score])),
    ],
  };
  const search = {
    title: "Search",
    inputs: { query: text },
    path: "v1/search",
    body: (row) => row,
    view: ({ results }) => [results.length ? scored(results.map(hitRow)) : heading("Nothing found")],
  };
  return [info.searches && search, predict, info.reranks && rerank].filter(Boolean);
}

function show(...nodes) {
  byId("result").replaceChildren(...nodes);
  byId("error").textContent = byId("time").textContent = "";
  byId("exchange").hidden = !nodes.length;
}

function field([name, { dtype, default: fallback }]) {
  const placeholder = dtype === "DT_STRING" ? (HINTS[name] ?? "") : "JSON";
  const box = element("textarea", { name, placeholder, dir: "auto", rows: 4 });
  if (["query", "question"].includes(name)) box.rows = 1;
  if (name === "text" && info.task === "pretraining") box.placeholder = "The sky is [MASK].";
  if (name === "text" && info.task === "relations") {
    box.placeholder = "<e1>Smoke</e1> comes from <e2>fire</e2>.";
  }
  return element("label", {}, name + (fallback === "" ? " (optional)" : ""), box);
}

function choose(chosen) {
  mode = chosen;
  for (const button of byId("modes").children) {
    button.ariaPressed = String(button.textContent === mode.title);
  }
  byId("fields").replaceChildren(...Object.entries(mode.inputs).map(field));
  show();
}

function valueOf(name, { dtype, shape }) {
  const { value } = byId("ask").elements.namedItem(name);
  if (dtype !== "DT_STRING") return JSON.parse(value);
  return shape.length ? value.split("\n").filter((line) => line.trim()) : value;
}

async function run() {
  const asked = mode, started = performance.now();
  byId("send").disabled = true;
  try {
    const inputs = Object.entries(asked.inputs);
    const row = Object.fromEntries(inputs.map(([name, input]) => [name, valueOf(name, input)]));
    const answer = await call(asked.path, asked.body(row));
    if (asked !== mode) return;
    show(...asked.view(answer, row));
    byId("time").textContent = `${Math.round(performance.now() - started)} ms`;
    byId("request").textContent = `POST /${asked.path}\n${JSON.stringify(asked.body(row))}`;
    byId("response").textContent = JSON.stringify(answer);
  } catch (error) {
    show();
    byId("error").textContent = error.message;
  } finally {
    byId("send").disabled = false;
  }
}

async function start() {
  try {
    info = await call("info");
  } catch (error) {
    const needsKey = error.status === 401;
    byId("login").hidden = !needsKey;
    const refusal = byId("key").value ? "That key is wrong." : "";
    byId("error").textContent = needsKey ? refusal : error.message;
    if (error.status === 503) setTimeout(start, 1000);
    return;
  }
  const task = info.task === "pretraining" ? "filling in masks" : info.task.replaceAll("_", " ");
  byId("name").textContent = document.title = info.model_name;
  byId("about").textContent = `A model for ${task}, on ${info.max_seq_length} tokens at a time.`;
  byId("login").hidden = true;
  byId("ask").hidden = false;
  const all = modes();
  const button = (one) => element("button", { onclick: () => choose(one) }, one.title);
  byId("modes").replaceChildren(...(all.length > 1 ? all.map(button) : []));
  choose(all[0]);
}

for (const [id, action] of [["login", start], ["ask", run]]) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    action();
  });
}
start();
