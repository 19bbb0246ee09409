// Arrays as signed heat maps with values.

const LEAST_FONT = 8; // pixels
const phone = matchMedia("(max-width: 760px)");

/** The colour of a share from -1 to 1 of the scale. */
function tint(share, role) {
  const name = `--${role === "gradient" ? "gradient" : "value"}-${share < 0 ? "low" : "high"}`;
  return `color-mix(in srgb, var(${name}) ${72 * Math.abs(share)}%, white)`;
}

/** One array of a step. A place is a list of indices into the whole array, of which a part shows. */
class Grid {
  constructor(name, { array, axes, role, about }) {
    Object.assign(this, { name, array, role, about });
    this.axes = axes.map((number) => content.axes[number]);
    this.values = storedArray(array);
    this.top = this.values.reduce((top, v) => (isFinite(v) ? Math.max(top, Math.abs(v)) : top), 0);
    this.whole = this.values.every((v) => Number.isInteger(v) || !isFinite(v));
    const readable = this.whole || (this.top >= 0.02 && this.top < 1000) || !this.top;
    this.power = readable ? 0 : Math.floor(Math.log10(this.top));
    this.cells = [];
  }

  /** Show as 0 what is only rounding beside `largest`, such as the gradient of a key's bias. */
  dropNoise(largest) {
    if (!this.top || this.top > 1e-12 * largest) return;
    Object.assign(this, { values: this.values.map(() => 0), top: 0, power: 0, about: "0, but for rounding" });
  }

  /** Where a cell of `other` lies here, or -1. Either may be one head's columns of the other. */
  find(other, offset) {
    if (this.array === other.array) return offset;
    const alike = this.role === other.role && this.axes[0] === other.axes[0];
    if (!alike || this.axes.length !== 2 || other.axes.length !== 2 || !other.top) return -1;
    const [own, theirs] = [this.axes[1].labels, other.axes[1].labels];
    const moved = (at) => {
      const column = own.indexOf(theirs[at % theirs.length]);
      return column < 0 ? -1 : Math.floor(at / theirs.length) * own.length + column;
    };
    const agree = other.values.every((value, at) => moved(at) < 0 || this.values[moved(at)] === value);
    return agree ? moved(offset) : -1;
  }

  outside(place) {
    return place.some((index, i) => index < 0 || index >= this.axes[i].size);
  }

  /** Where a place is stored, or -1 if it is not shown. */
  offset(place) {
    const found = place.map((index, i) => this.axes[i].shown.indexOf(index));
    if (found.includes(-1)) return -1;
    return found.reduce((sum, index, i) => sum * this.axes[i].shown.length + index, 0);
  }

  place(offset) {
    const last = this.axes.at(-1)?.shown.length;
    const found = this.axes.length === 2 ? [Math.floor(offset / last), offset % last] : [offset];
    return this.axes.map((axis, i) => axis.shown[found[i]]);
  }

  colour(value) {
    return isFinite(value) ? tint(this.top ? value / this.top : 0, this.role) : "#e6e8ec";
  }

  /** A value in five characters or so. */
  short(value) {
    if (!isFinite(value) || this.whole || value === 0) return spell(value);
    const scaled = value / 10 ** this.power;
    const top = this.top / 10 ** this.power;
    const digits = top < 0.9995 ? 3 : top < 9.995 ? 2 : top < 99.95 ? 1 : 0;
    const fixed = scaled.toFixed(digits);
    return minus(digits === 3 ? fixed.replace("0.", ".") : fixed);
  }

  draw() {
    const column = this.axes.length === 1 && this.axes[0].words;
    const rows = this.axes.length === 2 || column ? this.axes[0] : null;
    const columns = column ? null : this.axes.at(-1);
    const table = element("div", "cells");
    const width = (this.width = columns?.shown.length ?? 1);
    table.style.setProperty("--columns", width);
    const long = columns?.words && columns.labels.some((label) => [...label].length > 4);
    table.append(span(""));
    for (const label of columns?.labels ?? [""]) {
      table.append(span(`column ${columns?.words ? "word" : ""} ${long ? "long" : ""}`, label));
    }
    this.values.forEach((value, offset) => {
      if (offset % width === 0) {
        table.append(span(`row ${rows?.words ? "word" : ""}`, rows?.labels[offset / width] ?? ""));
      }
      const cell = span(value === 0 || !isFinite(value) ? "cell nothing" : "cell", this.short(value));
      cell.style.background = this.colour(value);
      Object.assign(cell, { grid: this, offset, tabIndex: offset ? -1 : 0 });
      this.cells.push(cell);
      table.append(cell);
    });
    table.append(this.scale());
    const figure = element("figure", "", this.caption(), table);
    figure.dataset.name = this.name;
    return figure;
  }

  caption() {
    const sizes = this.axes.map(({ size }) => size.toLocaleString("en")).join(" × ");
    const cut = this.axes.some(({ size, shown }) => shown.length < size);
    const extent = cut ? `part of ${sizes}` : this.axes.length === 2 && sizes;
    const about = this.about || (this.role === "weight" && "weights");
    const words = [extent, about].filter(Boolean).join(", ");
    const caption = element("figcaption", "", symbol(this.name, this.role));
    if (this.power) caption.append(element("b", "", "× 10", element("sup", "", minus(`${this.power}`))));
    caption.append(element("small", "", words));
    return caption;
  }

  scale() {
    if (!this.top || !this.axes.length || this.cells.length < 2) return "";
    const signed = this.values.some((value) => value < 0);
    const bar = span("bar");
    const stops = (signed ? [-1, 0, 1] : [0, 1]).map((share) => tint(share, this.role));
    bar.style.background = `linear-gradient(to right, ${stops})`;
    return element("div", "scale", signed ? this.short(-this.top) : "0", bar, this.short(this.top));
  }
}

/** Make the grids as large as the stage allows. Where room runs out, values go, and then labels. */
function fit(stage, panel, grids) {
  const rows = Math.max(...grids.map(({ axes }) => axes[0]?.shown.length ?? 1));
  const room = phone.matches ? Infinity : stage.clientHeight; // a phone scrolls
  panel.classList.remove("dense");
  panel.classList.toggle("bare", rows * 1.25 * LEAST_FONT > room);
  if (panel.classList.contains("bare")) {
    panel.style.fontSize = "";
    panel.style.setProperty("--side", `${Math.max(2, (0.8 * room) / rows)}px`);
    return;
  }
  const fits = (size) => {
    panel.style.fontSize = `${size}px`;
    return panel.scrollHeight < room && panel.scrollWidth <= stage.clientWidth;
  };
  let low = LEAST_FONT;
  let high = 1.35 * parseFloat(getComputedStyle(document.documentElement).fontSize);
  const scrolls = phone.matches && rows <= 16; // sideways, to keep the values
  if (scrolls) low = 11;
  else if (!fits(low)) panel.classList.add("dense");
  while (high - low > 0.4) {
    const middle = (low + high) / 2;
    if (fits(middle)) low = middle;
    else high = middle;
  }
  panel.style.fontSize = `${low}px`;
}
