// Whatever a model or a person wrote goes into the page as text, never as markup.

const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const letter = (index) => String.fromCharCode(65 + index);
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const person = () => $("#person").value.trim();

const STAGES = ["pick", "revise", "vote"];
// A new item takes no action for this many milliseconds, so that a second click or key press cannot land on it.
const SETTLE = 450;
const FRAMES = 8;

let stage = localStorage.stage ?? "pick";
let item = null;
let queue = Promise.resolve();
let isBusy = false;
// What this tab has done, latest last: the item, and what had been typed for it.
const done = JSON.parse(sessionStorage.done ?? "[]");

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && post);
  const reply = await response.json().catch(() => ({ error: { message: response.statusText } }));
  if (!response.ok) throw Object.assign(new Error(reply.error.message), { status: response.status });
  return reply;
}

// Tasks run one after another. A failure leaves the fields as they are, so nothing that was typed is lost.
function run(task) {
  const mine = queue.then(task).catch((error) => ($("#notice").textContent = `Not done: ${error.message}.`));
  queue = mine;
  document.body.ariaBusy = isBusy = true;
  mine.then(() => (document.body.ariaBusy = isBusy = queue !== mine));
}

// The next item at this stage, or else at any other.
async function find(after) {
  const next = (stage, after) => call(`api/next?${new URLSearchParams({ stage, person: person(), after })}`);
  let found = after ? await next(stage, after) : null;
  for (const wanted of new Set([stage, ...STAGES])) found ??= await next(wanted, 0);
  return found;
}

async function load(after = 0, remark = "") {
  const found = person() ? await find(after) : null;
  const moved = found && found.stage !== stage ? `Nothing is left for you to ${stage}, so here is one to ${found.stage}.` : "";
  const idle = person() ? "Nothing waits for you. New work will appear here." : "Type your name to start.";
  await present(found, `${remark} ${found ? moved : idle}`);
}

async function present(found, notice) {
  item = found;
  stage = localStorage.stage = item?.stage ?? stage;
  $("#notice").textContent = notice.trim();
  show();
  await showProgress();
  if (!item) return;
  const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
  await Promise.race([Promise.allSettled(all("#media img").map((image) => image.decode())), pause(10_000)]);
  await pause(SETTLE);
}

// What is asked for while the page is busy was meant for an item that has gone.
function act(action) {
  if (isBusy || !item) return;
  const [{ id, version }, key] = [item, draftKey()];
  run(async () => {
    try {
      await call(`api/items/${id}`, { person: person(), version, ...action });
    } catch (error) {
      if (error.status !== 409) throw error;
      return load(id, `Not needed: ${error.message}.`);
    }
    done.push({ id, person: person(), typed: localStorage.getItem(key) });
    localStorage.removeItem(key);
    await load(id);
  });
}

function undo() {
  if (isBusy || done.at(-1)?.person !== person()) return;
  run(async () => {
    const { id, typed } = done.at(-1);
    const undone = await call(`api/items/${id}/undo`, { person: person() }).catch((error) => {
      if (error.status === 409) done.pop();
      throw error;
    });
    done.pop();
    if (!STAGES.includes(undone.stage)) return load(0, "Your vote is withdrawn. The others' majority stands.");
    item = undone;
    if (typed) localStorage.setItem(draftKey(), typed);
    await present(undone, "Undone.");
  });
}

function open(wanted) {
  run(() => {
    stage = wanted;
    return load();
  });
}

// Typing is kept in the browser until it has been sent. Stores that share an address differ in their items.
const draftKey = () => JSON.stringify([person(), item.stage, item.id, item.name, item.draft]);
const FIELDS = ["question", "answers", "category", "comment"];

function typed() {
  const options = all("#options > div").map((row) => ({ text: row.children[1].value, isRight: row.querySelector("input").checked }));
  return { ...Object.fromEntries(FIELDS.map((name) => [name, $(`#${name}`).value])), options };
}

const keepTyped = () => item && localStorage.setItem(draftKey(), JSON.stringify(typed()));

function showOptions(options) {
  const row = ({ text, isRight }, index) => {
    const box = element("input", { type: "checkbox", checked: isRight, ariaLabel: `${letter(index)} is right` });
    const onclick = () => changeOptions((options) => options.toSpliced(index, 1));
    const field = element("textarea", { value: text, rows: 1, ariaLabel: `Option ${letter(index)}` });
    const remove = element("button", { ariaLabel: `Remove ${letter(index)}`, onclick }, "×");
    return element("div", {}, element("label", {}, box, letter(index)), field, remove);
  };
  $("#options").replaceChildren(...options.map(row));
  $("#open").hidden = options.length > 0;
}

function changeOptions(change) {
  showOptions(change(typed().options));
  keepTyped();
}

function clip(id) {
  const showFrames = () => {
    const frame = (_, number) => element("img", { src: `media/${id}/frames/${number}`, alt: "", onerror: ({ target }) => target.remove() });
    video.replaceWith(element("div", { className: "frames" }, ...Array.from({ length: FRAMES }, frame)));
  };
  // With a codec that it lacks, a browser may play the sound alone.
  const onloadedmetadata = () => video.videoWidth || showFrames();
  const video = element("video", { src: `media/${id}/clip`, controls: true, loop: true, muted: true, onerror: showFrames, onloadedmetadata });
  return video;
}

function describe({ question, options, answers }) {
  const option = (text, index) => {
    const isRight = answers.includes(letter(index));
    return element("span", { className: isRight ? "right" : "" }, `${letter(index)}. ${text}${isRight ? " ✓" : ""}`);
  };
  const rest = options.length ? options.map(option) : answers.map((text) => element("span", { className: "right" }, text));
  return [element("span", { className: "question" }, question), ...rest];
}

function candidateCard({ draft, score, checks }, candidate) {
  const facts = [`score ${score.toFixed(2)}`, draft.category, checks.objection].filter(Boolean).join(" · ");
  const note = element("span", { className: "note" }, element("kbd", {}, candidate + 1), ` ${facts}`);
  return element("button", { className: "card", onclick: () => act({ action: "pick", candidate }) }, ...describe(draft), note);
}

function show() {
  all("nav button").forEach((button) => (button.ariaPressed = button.dataset.stage === stage));
  all("[data-shown]").forEach((part) => (part.hidden = !part.dataset.shown.split(" ").includes(stage)));
  sessionStorage.done = JSON.stringify(done.slice(-100));
  $("#undo").disabled = done.at(-1)?.person !== person();
  $("main").hidden = !item;
  $("#media").className = "";
  $("#media").replaceChildren();
  if (!item) return;

  for (let number = 0; number < item.pictures; number++) {
    $("#media").append(element("img", { src: `media/${item.id}/pictures/${number}`, alt: "The picture cannot be read." }));
  }
  if (item.has_clip) $("#media").append(clip(item.id));
  $("#name").textContent = item.name;
  $("#context").textContent = item.context ?? "";
  const comments = stage === "revise" ? item.comments : [];
  $("#comments").replaceChildren(...comments.map(({ by, text }) => element("li", {}, element("b", {}, by), `: ${text}`)));
  $("#candidates").replaceChildren(...item.candidates.map(candidateCard));
  $("#proposal").replaceChildren(...describe(item.draft));

  const { question, options, answers, category } = item.draft;
  const fields = JSON.parse(localStorage.getItem(draftKey())) ?? {
    question,
    category,
    answers: options.length ? "" : answers.join("\n"),
    options: options.map((text, index) => ({ text, isRight: answers.includes(letter(index)) })),
  };
  FIELDS.forEach((name) => ($(`#${name}`).value = fields[name] ?? ""));
  showOptions(fields.options);
  scrollTo(0, 0);
  if (document.activeElement !== $("#person")) document.activeElement.blur();
}

async function showProgress() {
  const { stages, panel, votes, agreement, kappa, people } = await call("api/progress");
  all("nav button").forEach((button) => (button.lastElementChild.textContent = stages[button.dataset.stage] ?? 0));
  const total = Object.values(stages).reduce((sum, count) => sum + count, 0);
  const { admitted = 0, discarded = 0 } = stages;
  Object.assign($("progress"), { max: total || 1, value: admitted + discarded });
  const figures = [`${admitted} of ${total} admitted`, `${discarded} discarded`, `panel of ${panel}`, `${votes} votes`];
  if (agreement !== null) figures.push(`agreement ${Math.round(100 * agreement)}%`);
  if (kappa !== null) figures.push(`kappa ${kappa.toFixed(2)}`);
  figures.push(`people: ${Object.keys(people).length}`);
  $("#figures").textContent = figures.join(" · ");
}

function revise() {
  const fields = typed();
  const kept = fields.options.filter(({ text }) => text.trim());
  const options = kept.map(({ text }) => text.trim());
  // References that were left alone stay whole, even those of several lines.
  const references = fields.answers === item.draft.answers.join("\n") ? item.draft.answers : lines(fields.answers);
  const answers = options.length ? kept.flatMap(({ isRight }, index) => (isRight ? [letter(index)] : [])) : references;
  const draft = { ...item.draft, question: fields.question.trim(), options, answers, category: fields.category.trim() || null };
  act({ action: "revise", draft });
}

function zoom(x = 0.5, y = 0.5) {
  const media = $("#media");
  media.classList.toggle("zoomed");
  media.scrollTo(x * media.scrollWidth - media.clientWidth / 2, y * media.scrollHeight - media.clientHeight / 2);
}

const vote = (approve) => act({ action: "vote", approve, comment: $("#comment").value.trim() });
$("#approve").onclick = () => vote(true);
$("#reject").onclick = () => vote(false);
$("#submit").onclick = revise;
$("#discard").onclick = () => act({ action: "discard" });
$("#skip").onclick = () => isBusy || run(() => load(item?.id));
$("#undo").onclick = undo;
$("#add").onclick = () => {
  changeOptions((options) => [...options, { text: "", isRight: false }]);
  all("#options textarea").at(-1).focus();
};
$("main").oninput = keepTyped;
// However slow a double click is, its second half is no action.
addEventListener("click", (event) => event.detail > 1 && event.target.closest("button:not(#add)") && event.stopPropagation(), true);
$("#media").onclick = ({ target, offsetX, offsetY }) => {
  if (target.tagName === "IMG") zoom(offsetX / target.clientWidth, offsetY / target.clientHeight);
};
all("nav button").forEach((button) => (button.onclick = () => open(button.dataset.stage)));
$("#person").value = localStorage.person ?? "";
$("#person").onchange = () => {
  localStorage.person = person();
  $("#person").blur();
  run(load.bind(null, 0));
};

const press = (button) => button?.offsetParent && button.click();
const KEYS = {
  a: () => open("pick"),
  b: () => open("revise"),
  c: () => open("vote"),
  y: () => press($("#approve")),
  n: () => press($("#reject")),
  s: () => press($("#skip")),
  u: () => press($("#undo")),
  x: ({ shiftKey }) => shiftKey && press($("#discard")),
  z: () => zoom(),
  p: () => all("video").forEach((video) => (video.paused ? video.play() : video.pause())),
};
addEventListener("keydown", (event) => {
  const isCommand = event.ctrlKey || event.metaKey || event.altKey;
  if (event.repeat) return;
  if (event.key === "Escape") document.activeElement.blur();
  else if (isCommand && event.key === "Enter") press($("#submit"));
  else if (isCommand || event.target.matches("input, textarea")) return;
  else if (/^[1-9]$/.test(event.key)) press($("#candidates").children[event.key - 1]);
  else KEYS[event.key.toLowerCase()]?.(event);
});

run(load.bind(null, 0));
setInterval(async () => {
  if (isBusy) return;
  await showProgress().catch(() => {});
  if (!item && person() && (await find(0).catch(() => null)) && !item && !isBusy) run(load.bind(null, 0));
}, 3000);
