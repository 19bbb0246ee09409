// Spell out a formula for one number: in symbols, in numbers, and as the cells that it reads.

const MOST_TERMS = 12; // of a formula; of longer sums, the largest terms are spelt out
const SIGNS = { "+": " + ", "-": " − ", "*": " × ", "/": " / " };
const RANKS = { "+": 1, "-": 1, negative: 1.5, "*": 2, "/": 2, "^": 3 };
const OPERATORS = {
  "+": (a, b) => a + b,
  "-": (a, b) => a - b,
  "*": (a, b) => a * b,
  "/": (a, b) => a / b,
  "^": (a, b) => a ** b,
};
const FUNCTIONS = {
  exp: [Math.exp, "exp(", ")"],
  log: [Math.log, "log(", ")"],
  sqrt: [Math.sqrt, "√(", ")"],
  tanh: [Math.tanh, "tanh(", ")"],
  sigmoid: [(x) => 1 / (1 + Math.exp(-x)), "sigmoid(", ")"],
  relu: [(x) => Math.max(x, 0), "max(", ", 0)"],
  positive: [(x) => Number(x > 0), "[", " > 0]"],
};

const sumsIn = ([kind, left, right]) => (kind === "sum" ? 1 : kind in SIGNS ? sumsIn(left) + sumsIn(right) : 0);

function cellName(grid, labels) {
  const indices = labels.length ? span("indices", "[", ...joined(labels, ", "), "]") : "";
  return span("named", symbol(grid.name, grid.role), indices);
}

function labelOf(grid, axisNumber, index) {
  const axis = grid.axes[axisNumber];
  return axis.labels[axis.shown.indexOf(index)] ?? "outside";
}

const nameAt = (grid, place) => cellName(grid, place.map((index, i) => labelOf(grid, i, index)));

/** The formula of one cell. `value` is worked out here, from the cells in `read`. */
class Sum {
  constructor(step, grids, grid, offset) {
    Object.assign(this, { grids, grid, offset });
    const { letters, tree } = step.formulas[grid.name];
    const place = grid.place(offset);
    const at = Object.fromEntries(letters.map((letter, i) => [letter, place[i]]));
    const sums = sumsIn(tree);
    this.most = Math.max(5, Math.floor(MOST_TERMS / sums)); // terms of each sum
    this.read = [];
    this.largest = grid.top; // of the numbers that are added, which says how much is rounding
    this.symbols = this.write(tree, at, false).nodes;
    const { nodes, value } = this.write(tree, at, true);
    Object.assign(this, { numbers: nodes, value });
  }

  /** A node as {nodes, value, rank}, in numbers or in symbols. A low rank needs brackets sooner. */
  write(node, at, numeric) {
    const [kind, ...parts] = node;
    if (kind === "number") return { nodes: [spell(parts[0])], value: parts[0], rank: 4 };
    if (kind === "cell") return this.cell(parts, at, numeric);
    if (kind === "sum") return this.sum(parts, at, numeric);
    if (kind === "call") {
      const [compute, open, close] = FUNCTIONS[parts[0]];
      const { nodes, value } = this.write(parts[1], at, numeric);
      return { nodes: [open, ...nodes, close], value: compute(value), rank: 4 };
    }
    const rank = RANKS[kind];
    const [left, right] = parts.map((part) => this.write(part, at, numeric));
    const bracket = (part, least) => (part.rank < least ? ["(", ...part.nodes, ")"] : part.nodes);
    if (kind === "negative") return { nodes: ["−", ...bracket(left, 2)], value: -left.value, rank };
    const value = OPERATORS[kind](left.value, right.value);
    if (rank === 1) this.note([left, right]);
    if (kind === "^") {
      const base = numeric && left.value < 0 ? bracket(left, 5) : bracket(left, 4);
      return { nodes: [...base, element("sup", "", ...right.nodes)], value, rank };
    }
    const after = bracket(right, kind === "+" ? rank : rank + 0.1);
    return { nodes: [...bracket(left, rank), SIGNS[kind], ...after], value, rank };
  }

  note(terms) {
    for (const { value } of terms) if (isFinite(value)) this.largest = Math.max(this.largest, Math.abs(value));
  }

  /** Whether the sum gives the engine's number. It may not, if someone has patched a layer. */
  get holds() {
    const own = this.grid.values[this.offset];
    return own === this.value || Math.abs(own - this.value) <= 1e-3 * this.largest;
  }

  cell([name, indices], at, numeric) {
    const grid = this.grids[name];
    const moved = ([letter, by]) => (Array.isArray(by) ? by[at[letter]] : at[letter] + by);
    if (!numeric) {
      const labels = indices.map(([letter, by], i) => {
        if (at[letter] !== undefined) return labelOf(grid, i, moved([letter, by]));
        return by ? minus(`${letter}${by > 0 ? "+" : ""}${by}`) : letter;
      });
      return { nodes: [cellName(grid, labels)], value: NaN, rank: 4 };
    }
    const place = indices.map(moved);
    if (grid.outside(place)) return { nodes: [span("chip nothing", "0")], value: 0, rank: 4 };
    const offset = grid.offset(place);
    const value = grid.values[offset] ?? NaN;
    const chip = span("chip", spell(value));
    chip.style.background = grid.colour(value);
    if (offset >= 0) this.read.push([grid, offset]);
    return { nodes: [chip], value, rank: 4 };
  }

  sum([letter, axisNumber, term, rest], at, numeric) {
    if (!numeric) {
      const { nodes } = this.write(term, { ...at, [letter]: undefined }, false);
      const sign = span("sigma", "Σ", element("sub", "", letter));
      return { nodes: [sign, ...nodes], value: NaN, rank: 2 };
    }
    const axis = content.axes[axisNumber];
    const terms = axis.shown.map((index) => this.write(term, { ...at, [letter]: index }, true));
    this.note(terms);
    const largest = terms.toSorted((a, b) => Math.abs(b.value) - Math.abs(a.value));
    const folded = terms.length > this.most ? largest.slice(this.most - 2) : [];
    const boxes = terms.filter((one) => !folded.includes(one)).map(({ nodes, value }) => {
      const under = term[0] === "cell" ? "" : element("small", "", spell(value));
      return span(value ? "term" : "term nothing", span("", ...nodes), under);
    });
    const total = (some) => some.reduce((sum, one) => sum + one.value, 0);
    const unseen = rest === null ? 0 : storedArray(rest)[this.offset];
    if (boxes.length < axis.size) {
      const count = element("small", "", `${(axis.size - boxes.length).toLocaleString("en")} more terms`);
      boxes.push(span("term rest", span("chip", spell(unseen + total(folded))), count));
    }
    const value = unseen + total(terms);
    return { nodes: boxes.flatMap((box, i) => (i ? [" + ", box] : [box])), value, rank: 1 };
  }

  /** As a row of the panel. The result is the engine's own number. */
  draw(brief) {
    const result = span("chip result", spell(this.grid.values[this.offset]));
    result.style.background = this.grid.colour(this.grid.values[this.offset]);
    const name = nameAt(this.grid, this.grid.place(this.offset));
    const symbols = span("symbols", name, " = ", ...this.symbols);
    const copied = this.numbers.length === 1;
    const numbers = span("worked", "= ", ...(copied ? [] : [span("numbers", ...this.numbers), " = "]), result);
    return element("div", brief ? "line brief" : "line", symbols, " ", numbers);
  }
}

/** A cell's sum, then those of the working that it reads, and every cell that they came from. */
function ancestry(step, grids, grid, offset) {
  const sums = [new Sum(step, grids, grid, offset)];
  const cells = new Set();
  for (const sum of sums) {
    for (const [source, at] of sum.read) {
      if (cells.has(source.cells[at])) continue;
      cells.add(source.cells[at]);
      if (step.working.includes(source.name)) sums.push(new Sum(step, grids, source, at));
    }
  }
  const once = (sum) => sums.filter((other) => other.grid === sum.grid).length === 1;
  return { sums: sums.filter(once), cells };
}
