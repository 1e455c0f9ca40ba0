// Whatever a model or a person wrote goes into the page as text, never as markup.

const $ = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];
const letter = (index) => String.fromCharCode(65 + index);
const lines = (text) => text.split("\n").map((line) => line.trim()).filter(Boolean);
const person = () => $("#person").value.trim();

let stage = localStorage.stage ?? "pick";
let item = null;
let queue = Promise.resolve();

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

async function call(path, body) {
  const post = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(path, body && post);
  const reply = await response.json().catch(() => ({ error: response.statusText }));
  if (!response.ok) throw new Error(reply.error);
  return reply;
}

// Tasks run one after another. A failure leaves the fields as they are, so nothing that was typed is lost.
function run(task) {
  const mine = queue.then(task).catch((error) => ($("#notice").textContent = `Not done: ${error.message}.`));
  queue = mine;
  document.body.ariaBusy = true;
  mine.then(() => (document.body.ariaBusy = queue !== mine));
}

async function load(after = 0) {
  const next = (after) => call(`api/next?${new URLSearchParams({ stage, person: person(), after })}`);
  item = person() ? (await next(after)) ?? (after ? await next(0) : null) : null;
  $("#notice").textContent = item ? "" : person() ? "Nothing waits for you at this stage." : "Type your name to start.";
  show();
  await showProgress();
}

// An action belongs to the item that was on show when it was asked for, and a second key press to none.
function act(action) {
  const seen = item;
  run(async () => {
    if (!seen || seen !== item) return;
    await call(`api/items/${item.id}`, { person: person(), version: item.version, ...action });
    await load(item.id);
  });
}

function open(wanted) {
  run(() => {
    stage = localStorage.stage = wanted;
    return load();
  });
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
  const note = element("span", { className: "quiet" }, element("kbd", {}, candidate + 1), ` ${facts}`);
  return element("button", { className: "card", onclick: () => act({ action: "pick", candidate }) }, ...describe(draft), note);
}

function show() {
  all("nav button").forEach((button) => (button.ariaPressed = button.dataset.stage === stage));
  all("[data-shown]").forEach((part) => (part.hidden = !part.dataset.shown.split(" ").includes(stage)));
  $("main").hidden = !item;
  $("#media").className = "";
  $("#media").replaceChildren();
  if (!item) return;

  for (let number = 0; number < item.pictures; number++) {
    $("#media").append(element("img", { src: `media/${item.id}/pictures/${number}`, alt: "The picture cannot be read." }));
  }
  if (item.has_clip) {
    const onerror = () => ($("#notice").textContent = "This browser cannot play the clip. Convert it to MP4.");
    $("#media").append(element("video", { src: `media/${item.id}/clip`, controls: true, loop: true, muted: true, onerror }));
  }
  $("#name").textContent = item.name;
  $("#context").textContent = item.context ?? "";
  const comments = stage === "revise" ? item.comments : [];
  $("#comments").replaceChildren(...comments.map(({ by, text }) => element("li", {}, element("b", {}, by), `: ${text}`)));
  $("#candidates").replaceChildren(...item.candidates.map(candidateCard));
  $("#proposal").replaceChildren(...describe(item.draft));

  const { question, options, answers, category } = item.draft;
  $("#question").value = question;
  $("#options").value = options.join("\n");
  $("#answers").value = answers.join(options.length ? ", " : "\n");
  $("#category").value = category ?? "";
  $("#comment").value = "";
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
  // A field that was left alone keeps its texts, even those of several lines.
  const kept = (field, texts) => ($(field).value === texts.join("\n") ? texts : lines($(field).value));
  const options = kept("#options", item.draft.options);
  const letters = [...new Set($("#answers").value.toUpperCase().split(/[\s,;]+/).filter(Boolean))].sort();
  const answers = options.length ? letters : kept("#answers", item.draft.answers);
  const category = $("#category").value.trim() || null;
  act({ action: "revise", draft: { ...item.draft, question: $("#question").value.trim(), options, answers, category } });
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
$("#skip").onclick = () => run(() => load(item?.id));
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
  X: () => press($("#discard")),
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
  else KEYS[event.key]?.();
});

run(load.bind(null, 0));
setInterval(() => showProgress().catch(() => {}), 10_000);
