// Shows a few dozen nodes at a time: a search's subgraph, or a node and its neighbours.
const { graph: { nodes, edges }, search } = JSON.parse(document.getElementById("data").textContent);
const isNarrow = matchMedia("(max-width: 50rem)").matches;
const MAX_NODES = isNarrow ? 12 : 45;
const MAX_MATCHES = 10;

const links = nodes.map(() => []);
for (const [from, to, relation] of edges) {
  links[from].push({ other: to, relation, outgoing: true });
  links[to].push({ other: from, relation, outgoing: false });
}
const byId = (id) => document.getElementById(id);
const byDegree = (a, b) => links[b].length - links[a].length;
const colour = (element, kind) => element.style.setProperty("--colour", `var(--${kind})`);

const fold = (text) => text.normalize("NFKC").toLowerCase();
const withLeadIn = ({ label, lead }) => (lead === undefined ? label : `${withLeadIn(nodes[lead])} ${label}`);
const headingOf = ({ chunk }) => nodes[chunk]?.label ?? "";

function add(parent, tag, text = "", attributes = {}) {
  const element = document.createElementNS(parent.namespaceURI, tag);
  element.textContent = text;
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  return parent.appendChild(element);
}

// Fruchterman and Reingold's layout, from a spiral so that it is the same each time.
function layOut(count, pairs, [width, height]) {
  const spacing = 0.75 * Math.sqrt((900 * 640) / Math.max(count, 8));
  const places = Array.from({ length: count }, (_, n) => [Math.cos(2.4 * n), Math.sin(2.4 * n)].map((x) => 40 * x * Math.sqrt(n)));
  for (let heat = 60; heat > 0.5; heat *= 0.97) {
    const forces = places.map(([x, y]) => [-0.9 * x, -1.6 * y]);
    const push = (a, b, strength) => {
      const apart = places[a].map((x, axis) => x - places[b][axis]);
      const distance = Math.hypot(...apart) + 0.1;
      apart.forEach((x, axis) => (forces[a][axis] += (x / distance) * strength(distance)));
    };
    places.forEach((_, a) => places.forEach((_, b) => a !== b && push(a, b, (d) => spacing ** 2 / d)));
    for (const [a, b] of pairs) [[a, b], [b, a]].forEach((ends) => push(...ends, (d) => -(d ** 2) / spacing / 3));
    forces.forEach((force, n) => force.forEach((x, axis) => (places[n][axis] += x * Math.min(1, heat / Math.hypot(...force)) || 0)));
  }
  const reach = [0, 1].map((axis) => Math.max(200, ...places.map((place) => Math.abs(place[axis]))));
  return places.map(([x, y]) => [((width / 2 - 75) * x) / reach[0], ((height / 2 - 35) * y) / reach[1]]);
}

function draw(shown) {
  const pairs = new Map();
  shown.forEach((node, a) => {
    for (const { other, relation, outgoing } of links[node]) {
      const b = shown.indexOf(other);
      if (outgoing && b >= 0) pairs.set(`${Math.min(a, b)} ${Math.max(a, b)}`, [a, b, relation]);
    }
  });
  const drawing = byId("drawing");
  const { width, height } = drawing.getBoundingClientRect();
  const places = layOut(shown.length, [...pairs.values()], [width, height]);
  drawing.setAttribute("viewBox", [-width / 2, -height / 2, width, height].join(" "));
  drawing.replaceChildren();
  for (const [a, b, relation] of pairs.values()) {
    const [[x1, y1], [x2, y2]] = [places[a], places[b]];
    add(add(drawing, "line", "", { x1, y1, x2, y2 }), "title", relation);
    if ([a, b].every((end) => nodes[shown[end]].kind === "entity") && pairs.size < 2 * MAX_NODES) {
      add(drawing, "text", relation, { class: "relation", x: (x1 + x2) / 2, y: (y1 + y2) / 2 });
    }
  }
  shown.forEach((node, n) => {
    const { kind, label, jpeg } = nodes[node];
    const group = add(drawing, "g", "", { class: "node", transform: `translate(${places[n]})` });
    colour(group, kind);
    add(group, "title", label);
    if (jpeg) add(group, "image", "", { href: `data:image/jpeg;base64,${jpeg}`, x: -20, y: -30, width: 40, height: 40 });
    else add(group, "circle", "", { r: 8 });
    const name = kind === "chunk" ? label.split(" > ").pop() : label;
    add(group, "text", name.length > 26 ? `${name.slice(0, 25)}…` : name, { y: 22 });
    group.addEventListener("click", () => focus(node));
  });
}

function list(title, entries) {
  byId("title").textContent = title;
  byId("list").replaceChildren();
  for (const { other, relation } of entries.slice(0, 200)) {
    const { kind, document, page, jpeg } = nodes[other];
    const button = add(byId("list"), "button", withLeadIn(nodes[other]));
    colour(button, kind);
    if (jpeg) add(button, "img", "", { src: `data:image/jpeg;base64,${jpeg}`, alt: "" });
    add(button, "small", [relation, headingOf(nodes[other]).split(" > ").pop(), document, page && `page ${page}`].filter(Boolean).join(" · "));
    button.addEventListener("click", () => focus(other));
  }
}

function focus(node) {
  list(withLeadIn(nodes[node]), links[node]);
  draw([...new Set([node, ...links[node].map((link) => link.other)])].slice(0, MAX_NODES));
}

// What was found, with the neighbours that join most of it.
function showSubgraph(title, found) {
  const shared = new Map();
  for (const node of found.filter((node) => nodes[node].kind !== "entity")) {
    for (const { other } of links[node]) shared.set(other, (shared.get(other) ?? 0) + 1);
  }
  const joining = [...shared.keys()].filter((node) => shared.get(node) > 1 || nodes[node].kind !== "entity");
  list(found.length ? title : `Nothing was found for: ${title}`, found.map((other) => ({ other })));
  draw([...new Set([...found, ...joining.sort((a, b) => shared.get(b) - shared.get(a))])].slice(0, MAX_NODES));
}

// Words match at their start, numbers whole, and scripts without spaces anywhere.
function pattern(word) {
  const [before, after] = /[\u0e00-\u0eff\u3040-\u9fff]/u.test(word) ? ["", ""] : ["(?<![\\p{L}\\p{N}])", /\d$/.test(word) ? "(?!\\d)" : ""];
  return new RegExp(before + word + after, "u");
}

// The nodes that have every word, with those first whose nearest heading, and then whose own text, has most of them.
function matching(candidates, patterns) {
  const count = (text) => patterns.filter((pattern) => pattern.test(text)).length;
  const rank = (node) => count(fold(headingOf(nodes[node]).split(" > ").pop())) + count(fold(nodes[node].label));
  const found = candidates.filter((node) => count((nodes[node].text ??= fold(`${headingOf(nodes[node])} ${withLeadIn(nodes[node])}`))) === patterns.length);
  return found.map((node) => [node, rank(node)]).sort((a, b) => b[1] - a[1]).map(([node]) => node);
}

function show(typed) {
  const words = fold(typed).match(/[\p{L}\p{M}\p{N}]+/gu) ?? [];
  const ofKind = (kind) => [...nodes.keys()].filter((node) => nodes[node].kind === kind);
  if (words.length) {
    const [passages, entities] = ["passage", "entity"].map((kind) => matching(ofKind(kind), words.map(pattern)));
    showSubgraph(typed, [...passages.slice(0, MAX_MATCHES), ...entities.sort(byDegree).slice(0, 3)]);
  } else if (search) {
    showSubgraph(search.question, search.found);
  } else {
    showSubgraph("The commonest entities", ofKind("entity").sort(byDegree).slice(0, 14));
  }
}

for (const kind of ["entity", "passage", "chunk", "figure"]) {
  colour(add(byId("legend"), "span", `${kind} (${nodes.filter((node) => node.kind === kind).length})`), kind);
}
byId("words").addEventListener("input", (event) => show(event.target.value));
show("");
