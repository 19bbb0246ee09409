// Show one step at a time, and answer the keys and the pointer.

const HINT =
  "Point at a number to see how it was computed, and click an input to follow it back. " +
  "The arrow keys change the step. Tab reaches the numbers, and Escape leaves them.";
const NO_ORIGIN = "No earlier step shows this number: it is given, fixed, or belongs to another head.";

let current = 0;
let grids = {};
let pinned = null; // the cell whose sum shows when the pointer is on none
let clicked = null; // the last click, until the pointer has moved away from it

function drawEquation(step) {
  const word = /(\^(?:T|\d+)|Σ_\w+|[\p{L}][\p{L}\d_]*)/u;
  return step.equation.split("; ").map((line) => {
    const pieces = line.split(word).map((piece, i) => {
      if (i % 2 === 0) return piece;
      if (piece[0] === "^") return element("sup", "", piece.slice(1));
      if (piece.startsWith("Σ_")) return span("", "Σ", element("sub", "", piece.slice(2)));
      if (Object.hasOwn(step.grids, piece)) return symbol(piece, step.grids[piece].role);
      return /^[^Σ](_|$)/u.test(piece) ? symbol(piece) : piece;
    });
    return span("", ...pieces);
  });
}

function drawSource(source) {
  byId("file").textContent = source?.file ?? "The source of this layer is not available.";
  const token = /(#.*|\b(?:def|return|if|else|for|in|is|not|and|or|lambda|None)\b)/;
  const coloured = (piece, i) => (i % 2 ? span(piece[0] === "#" ? "comment" : "keyword", piece) : piece);
  const lines = (source?.lines ?? []).map((line) => line.split(token).map(coloured));
  byId("code").replaceChildren(...lines.map((pieces) => span("", ...pieces)));
}

/** Shrink the text of a panel until it fits, within reason. */
function shrink(panel, largest, least) {
  const spills = () => panel.scrollHeight > panel.clientHeight || panel.scrollWidth > panel.clientWidth;
  let size = largest;
  do panel.style.fontSize = `${size}rem`;
  while (spills() && (size *= 0.92) >= least);
}

const fitSum = () => shrink(byId("sum"), 1.25, 0.7);

function layOut() {
  fitSum();
  shrink(byId("code"), 0.95, 0.68);
  byId("code").scrollTop = 0;
  fit(byId("stage"), byId("grids"), Object.values(grids));
}

function drawAgreement(found) {
  const panel = byId("agreement");
  panel.className = found ? (found.passed ? "good" : "bad") : "";
  if (!found) return panel.replaceChildren("This step has no gradient check of its own.");
  const number = (value, digits) => element("code", "", spell(value, digits));
  const [claimed, measured, error] = found.numbers;
  const method = found.method === "complex" ? "the complex step" : "central differences";
  const verdict = found.passed ? `✓ Agrees with ${method}` : `✗ Disagrees with ${method}`;
  panel.replaceChildren(
    element("b", "", verdict),
    span("", "Slope in a random direction, by the backward pass ", number(claimed, 12)),
    span("", "and numerically ", number(measured, 12)),
    span("", "· relative error ", number(error, 2)),
  );
}

function drawGrids(step) {
  const entries = Object.entries(step.grids).map(([name, grid]) => [name, new Grid(name, grid)]);
  grids = Object.fromEntries(entries);
  for (const grid of Object.values(grids)) {
    const peers = Object.values(grids).filter(({ role }) => role === grid.role);
    grid.dropNoise(Math.max(...peers.map(({ top }) => top)));
  }
  const groups = [["in", step.reads], ["working", step.working], ["out", step.writes]]
    .filter(([, names]) => names.length)
    .map(([label, names]) => {
      const flat = ({ axes }) => axes.length === 1 && !axes[0].words;
      const order = ({ role }) => ["gradient", "value", "weight"].indexOf(role);
      const all = names.map((name) => grids[name]);
      if (label === "in") all.sort((a, b) => order(a) - order(b));
      const figures = all.filter((grid) => !flat(grid)).map((grid) => grid.draw());
      const vectors = all.filter(flat).map((grid) => grid.draw());
      if (vectors.length) figures.push(element("div", "vectors", ...vectors));
      return element("div", `set ${label}`, span("label", label), ...figures);
    });
  if (step.cone) {
    const cone = element("figure", "", ...drawCone(step.cone, 0, false));
    cone.id = "cone";
    groups.push(element("div", "set", cone));
  }
  byId("grids").replaceChildren(...groups);
}

/** For a cell of an input, the latest earlier step that wrote it, and its place there. */
function origin({ grid, offset }) {
  if (!content.steps[current].reads.includes(grid.name)) return null;
  for (let number = current - 1; number >= 0; number--) {
    const step = content.steps[number];
    for (const name of [...step.writes, ...step.working]) {
      const found = new Grid(name, step.grids[name]).find(grid, offset);
      if (found >= 0) return { number, name, offset: found };
    }
  }
  return null;
}

function describe(cell) {
  const { grid, offset } = cell;
  const line = element("div", "line", nameAt(grid, grid.place(offset)), " = ", spell(grid.values[offset], 6));
  const from = origin(cell);
  let words = grid.role === "weight" ? "A weight of the model." : "";
  if (!words && content.steps[current].reads.includes(grid.name)) words = NO_ORIGIN;
  if (from) words = `From step ${from.number + 1}, ${content.steps[from.number].title}. Click to follow it there.`;
  return [line, element("p", "", words)];
}

function point(cell) {
  const step = content.steps[current];
  for (const lit of byId("grids").querySelectorAll(".lit, .chosen")) lit.classList.remove("lit", "chosen");
  if (!cell) return byId("sum").replaceChildren();
  const { grid, offset } = cell;
  cell.classList.add("chosen");
  const spelt = Object.hasOwn(step.formulas, grid.name) && ancestry(step, grids, grid, offset);
  byId("grids").classList.toggle("tracing", Boolean(spelt) && cell !== pinned);
  if (spelt && spelt.sums[0].holds) {
    for (const source of spelt.cells) source.classList.add("lit");
    byId("sum").replaceChildren(...spelt.sums.map((sum, i) => sum.draw(i > 0)));
  } else {
    byId("sum").replaceChildren(...describe(cell));
  }
  if (current === 0) byId("sum").append(element("p", "hint", HINT));
  requestAnimationFrame(fitSum);
  if (step.cone && grid.axes[0] === content.axes[step.cone.tokens]) {
    byId("cone").replaceChildren(...drawCone(step.cone, grid.place(offset)[0], current >= content.turn));
  }
}

/** A good first cell: the output with the most terms that are not 0 and, of those, the largest. */
function suggestion(step) {
  const grid = grids[step.writes[0]];
  if (!grid) return null;
  const stride = Math.ceil(grid.cells.length / 60);
  const worth = ({ offset }) => {
    const size = Math.abs(grid.values[offset]) / (grid.top || 1);
    if (!isFinite(size)) return -1;
    if (!Object.hasOwn(step.formulas, grid.name)) return size;
    const { cells } = ancestry(step, grids, grid, offset);
    return [...cells].filter((cell) => !cell.classList.contains("nothing")).length * (1 + size);
  };
  const scored = grid.cells.filter((_, i) => i % stride === 0).map((cell) => [worth(cell), cell]);
  return scored.reduce((best, other) => (other[0] > best[0] ? other : best), [-2, null])[1];
}

function show({ number, name, offset }) {
  current = Math.max(0, Math.min(number, content.steps.length - 1));
  const step = content.steps[current];
  const backward = current >= content.turn;
  byId("page").classList.toggle("backward", backward);
  byId("direction").textContent = `${backward ? "↑ Backward" : "↓ Forward"} · ${current + 1} of ${content.steps.length}`;
  byId("name").textContent = step.title;
  byId("name").title = step.path;
  byId("equation").replaceChildren(...drawEquation(step));
  byId("equation").classList.toggle("long", step.equation.length > 60);
  byId("note").textContent = step.note;
  byId("previous").disabled = current === 0;
  byId("next").disabled = current === content.steps.length - 1;
  drawSource(step.source);
  drawAgreement(step.check);
  drawGrids(step);
  markPlace(current);
  pinned = name === undefined ? suggestion(step) : grids[name].cells[offset];
  point(pinned);
  layOut();
  if (name !== undefined) pinned.scrollIntoView({ block: "nearest", inline: "nearest" });
}

/** Put the step and the pinned cell in the browser's history. A notebook's frame has no address. */
function remember(method) {
  const place = { number: current, name: pinned?.grid.name, offset: pinned?.offset };
  history[method](place, "", window === window.top ? `#${current + 1}` : undefined);
}

function go(number) {
  show({ number });
  if (phone.matches) scrollTo(0, 0);
  remember("replaceState");
}

/** Pin a cell, and follow it if it is an input. The browser's Back button then returns to it. */
function choose(cell) {
  point((pinned = cell));
  remember("replaceState");
  const from = origin(cell);
  if (!from) return;
  show(from);
  remember("pushState");
}

const showAddress = () => show(history.state ?? { number: (parseInt(location.hash.slice(1)) || 1) - 1 });

// After a click the page changes under the pointer, which should choose nothing until it moves.
byId("grids").onpointermove = ({ target, x, y }) => {
  if (clicked && Math.hypot(x - clicked.x, y - clicked.y) < 5) return;
  clicked = null;
  const cell = target.grid ? target : pinned;
  if (!cell?.classList.contains("chosen")) point(cell);
};
byId("grids").onpointerleave = () => point(pinned);
byId("grids").onmousedown = (event) => event.target.grid && event.preventDefault(); // arrows still step
byId("grids").onclick = (event) => {
  clicked = event;
  if (event.target.grid) choose(event.target);
};
byId("grids").addEventListener("focusin", ({ target }) => target.grid && point(target));
byId("grids").onkeydown = (event) => {
  const { grid, offset } = event.target;
  const move = grid && { ArrowRight: 1, ArrowLeft: -1, ArrowDown: grid.width, ArrowUp: -grid.width }[event.key];
  if (!grid || event.altKey) return;
  if (event.key === "Escape") event.target.blur();
  if (event.key === "Enter") {
    choose(event.target);
    pinned.focus();
  }
  if (!move) return;
  grid.cells[offset + move]?.focus();
  event.preventDefault();
  event.stopPropagation();
};
byId("previous").onclick = () => go(current - 1);
byId("next").onclick = () => go(current + 1);
onpopstate = showAddress;
onresize = layOut;
onkeydown = (event) => {
  const [next, previous] = [current + 1, current - 1];
  const wanted = {
    ArrowRight: next, ArrowDown: next, PageDown: next,
    ArrowLeft: previous, ArrowUp: previous, PageUp: previous,
    Home: 0, End: Infinity, b: content.turn, B: content.turn,
  }[event.key];
  if (wanted === undefined || event.altKey || event.ctrlKey || event.metaKey) return;
  event.preventDefault();
  go(wanted);
};

for (const id of ["title", "facts"]) byId(id).textContent = byId(id).title = content[id];
byId("sentence").append(...joined(content.sentence, " → "));
byId("diagram").append(drawPart(content.diagram, go));
byId("progress").append(...drawProgress(go));
showAddress();
