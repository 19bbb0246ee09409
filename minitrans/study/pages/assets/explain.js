// Show one step at a time, and answer the keys and the pointer.

const HINT = "Point at any number to see where it came from. The arrow keys step, and B jumps to the backward pass.";

let current = 0;
let grids = {};
let pinned = null; // the cell whose sum shows when the pointer is on none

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
  const lines = (source?.lines ?? []).map(([line, lit]) => {
    const style = (piece) => span(piece[0] === "#" ? "comment" : "keyword", piece);
    const pieces = line.split(token).map((piece, i) => (i % 2 ? style(piece) : piece));
    return span(lit ? "" : "faint", ...pieces);
  });
  byId("code").replaceChildren(...lines);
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
  const last = [...byId("code").children].findLast((line) => !line.className);
  byId("code").scrollTop = last ? last.offsetTop + 2.5 * last.offsetHeight - byId("code").clientHeight : 0;
  fit(byId("stage"), byId("grids"), Object.values(grids));
}

function drawAgreement(found) {
  const panel = byId("agreement");
  panel.className = found ? (found.passed ? "good" : "bad") : "";
  if (!found) return panel.replaceChildren("This step has no check of its own.");
  const number = (value, digits) => element("code", "", spell(value, digits));
  const [claimed, measured, error] = found.numbers;
  const method = found.method === "complex" ? "the complex step" : "central differences";
  const verdict = found.passed ? `✓ Agrees with ${method}` : `✗ Disagrees with ${method}`;
  panel.replaceChildren(
    element("b", "", verdict),
    span("", "Slope along a random direction, by the backward pass ", number(claimed, 12)),
    span("", "and measured ", number(measured, 12)),
    span("", "· relative error ", number(error, 2)),
  );
}

function drawGrids(step) {
  const entries = Object.entries(step.grids).map(([name, grid]) => [name, new Grid(name, grid)]);
  grids = Object.fromEntries(entries);
  const gradients = Object.values(grids).filter(({ role }) => role === "gradient");
  const largest = Math.max(...gradients.map(({ top }) => top));
  for (const grid of gradients) if (grid.top && grid.top < 1e-12 * largest) grid.about = "0, but for rounding";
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

/** The latest earlier step that wrote the array which this grid shows, and its name there. */
function origin(grid) {
  for (let number = current - 1; number >= 0; number--) {
    const step = content.steps[number];
    const name = [...step.writes, ...step.working].find((name) => step.grids[name].array === grid.array);
    if (name !== undefined) return { number, name };
  }
  return null;
}

function describe(grid, offset) {
  const line = element("div", "line", nameAt(grid, grid.place(offset)), " = ", spell(grid.values[offset], 6));
  const from = content.steps[current].reads.includes(grid.name) && origin(grid);
  let words = grid.role === "weight" ? "A weight of the model." : "";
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
    byId("sum").replaceChildren(...describe(grid, offset));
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

function go(number, name, offset) {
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
  if (window === window.top) history.replaceState(null, "", `#${current + 1}`);
}

const stepInAddress = () => (parseInt(location.hash.slice(1)) || 1) - 1;

byId("grids").onpointerover = ({ target }) => target.grid && point(target);
byId("grids").addEventListener("pointerout", ({ relatedTarget }) => relatedTarget?.grid || point(pinned));
byId("grids").onclick = ({ target }) => {
  if (!target.grid) return;
  const from = content.steps[current].reads.includes(target.grid.name) && origin(target.grid);
  if (from) go(from.number, from.name, target.offset);
  else point((pinned = target));
};
byId("previous").onclick = () => go(current - 1);
byId("next").onclick = () => go(current + 1);
onhashchange = () => go(stepInAddress());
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

document.title = `${content.title} · minitrans`;
for (const id of ["title", "sentence", "facts"]) byId(id).textContent = content[id];
byId("diagram").append(drawPart(content.diagram, go));
byId("progress").append(...drawProgress(go));
go(stepInAddress());
