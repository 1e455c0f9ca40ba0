// A conversation about one photo. Everything that is shown goes in as text, never as markup.

const STATUS = {
  quoted: "In the documents' own words",
  not_covered: "Not in the documents",
  cannot_tell: "Cannot tell from the picture",
};

const byId = (id) => document.getElementById(id);
let messages = [];
// The photo's data URL, until a question has been sent with it.
let unsent = null;
let underWay = null;

function add(parent, tag, className, text = "") {
  return parent.appendChild(Object.assign(document.createElement(tag), { className, textContent: text }));
}

function startAgain() {
  underWay?.abort();
  messages = [];
  unsent = null;
  byId("frame").hidden = true;
  for (const id of ["turns", "boxes", "notice"]) byId(id).replaceChildren();
}

async function open(file) {
  if (!file) return;
  const reader = new FileReader();
  try {
    await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(file));
    await Object.assign(new Image(), { src: reader.result }).decode();
  } catch {
    byId("notice").textContent = `${file.name} cannot be shown. Save it as JPEG or PNG.`;
    return;
  }
  startAgain();
  unsent = byId("photo").src = reader.result;
  byId("frame").hidden = false;
  byId("question").focus();
}

function showBoxes(observations) {
  const { naturalWidth, naturalHeight } = byId("photo");
  const [across, down] = [naturalWidth, naturalHeight].map((length) => (pixels) => `${(100 * pixels) / length}%`);
  byId("boxes").replaceChildren();
  // One name for each kind, since names in a crowd would hide one another.
  const named = new Set();
  for (const { box, label, cited } of observations.filter((seen) => seen.box)) {
    const [x0, y0, x1, y1] = box;
    const element = add(byId("boxes"), "div", "box");
    element.classList.toggle("cited", cited);
    element.classList.toggle("named", cited && !named.has(label));
    if (cited) named.add(label);
    element.classList.toggle("high", y0 < 0.06 * naturalHeight);
    Object.assign(element.style, { left: across(x0), top: down(y0), width: across(x1 - x0), height: down(y1 - y0) });
    add(element, "span", "", label);
  }
}

function showEvidence(turn, answer, { status, observations, passages, warnings }) {
  if (STATUS[status]) add(add(turn, "p", ""), "span", "tag", STATUS[status]);
  const place = ({ heading, document, page }) => `${heading} (${document}${page ? `, page ${page}` : ""})`;
  for (const [source, section] of Map.groupBy(passages.filter((passage) => passage.cited), place)) {
    const quote = add(turn, "blockquote", "");
    add(quote, "cite", "", source);
    const lines = section.sort((a, b) => a.start - b.start).flatMap((passage) => passage.prose.split("\n"));
    if (!lines.every((line) => answer.includes(line))) add(quote, "div", "text", lines.join("\n"));
  }
  for (const warning of warnings) add(turn, "p", "note", warning);
  showBoxes(observations);
}

async function* chunks(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let pending = ""; ; ) {
    const { value, done } = await reader.read();
    if (done) throw new Error("the server stopped before the end of the answer");
    const events = (pending + value).split("\n\n");
    pending = events.pop();
    for (const data of events.map((event) => event.slice("data: ".length))) {
      if (data == "[DONE]") return;
      yield JSON.parse(data);
    }
  }
}

async function ask(question, turn, signal) {
  const picture = unsent ? [{ type: "image_url", image_url: { url: unsent } }] : [];
  const asked = [...messages, { role: "user", content: [...picture, { type: "text", text: question }] }];
  add(turn, "h2", "text", question);
  const answer = add(turn, "p", "text answer");
  const response = await fetch("/v1/chat/completions", {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ messages: asked, stream: true }),
    signal,
  });
  if (!response.ok) throw new Error((await response.json()).error.message);
  for await (const { error, choices, roadvqa } of chunks(response)) {
    if (error) throw new Error(error.message);
    answer.append(choices[0].delta.content ?? "");
    if (choices[0].finish_reason == "length") add(turn, "p", "note", "The answer was cut short.");
    if (roadvqa) showEvidence(turn, answer.textContent, roadvqa);
  }
  messages = [...asked, { role: "assistant", content: answer.textContent }];
  unsent = null;
}

byId("form").onsubmit = async (event) => {
  event.preventDefault();
  const [field, question] = [byId("question"), byId("question").value.trim()];
  if (underWay || !question) return;
  const turn = add(byId("turns"), "article", "turn");
  const { signal } = (underWay = new AbortController());
  document.body.ariaBusy = byId("ask").disabled = true;
  field.value = byId("notice").textContent = "";
  try {
    await ask(question, turn, signal);
    byId("form").scrollIntoView({ block: "nearest" });
  } catch (error) {
    turn.remove();
    field.value ||= question;
    if (!signal.aborted) byId("notice").textContent = `No answer: ${error.message}`;
  }
  underWay = null;
  document.body.ariaBusy = byId("ask").disabled = false;
};

byId("clear").onclick = startAgain;
byId("file").onchange = async ({ target }) => {
  await open(target.files[0]);
  target.value = "";
};
document.onpaste = (event) => open(event.clipboardData.files[0]);
document.ondragover = (event) => {
  event.preventDefault();
  document.body.classList.add("dragging");
};
document.ondragleave = () => document.body.classList.remove("dragging");
document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.remove("dragging");
  open(event.dataTransfer.files[0]);
};
