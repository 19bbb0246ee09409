"use strict";
// The page's data, and small helpers. Text only ever enters the page as text nodes.

const content = JSON.parse(document.getElementById("content").textContent);
const byId = (id) => document.getElementById(id);

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  if (className) made.className = className;
  made.append(...children);
  return made;
}

const span = (className, ...children) => element("span", className, ...children);

/** Users' words with a separator. Each is isolated, so right-to-left text cannot reorder them. */
const joined = (words, between) => words.flatMap((word, i) => [i ? between : "", element("bdi", "", word)]);

const decoded = new Map();

function storedArray(number) {
  if (!decoded.has(number)) {
    const bytes = Uint8Array.from(atob(content.arrays[number]), (c) => c.charCodeAt(0));
    decoded.set(number, new Float32Array(bytes.buffer));
  }
  return decoded.get(number);
}

const minus = (digits) => digits.replaceAll("-", "−");

/** A number to that many significant digits. */
function spell(value, digits = 3) {
  if (value === null || Number.isNaN(value)) return "NaN";
  if (!Number.isFinite(value)) return value < 0 ? "−∞" : "∞";
  if (Number.isInteger(value) && Math.abs(value) < 1e6) return minus(String(value + 0));
  const size = Math.abs(value);
  const plain = size >= 1e-3 && size < 10 ** digits;
  return minus(plain ? value.toPrecision(digits) : value.toExponential(digits - 1));
}

/** A name such as W_Q, in the colour of its role. */
function symbol(name, role = "") {
  const [, base, lower] = name.match(/^(.[^_]*)_?(.*)$/su);
  const made = element("var", role, base);
  if (lower) made.append(element("sub", "", lower));
  return made;
}
