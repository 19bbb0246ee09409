// The dilated cone of a stack of convolutions: which positions reach which, level by level.

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) made.setAttribute(name, value);
  made.append(...children);
  return made;
}

/** What one output of this level sees or, going backward, what reads one of its inputs. */
function drawCone({ tokens, levels, level }, position, backward) {
  const { labels, shown } = content.axes[tokens];
  const [left, across, up] = [5.4, labels.length > 16 ? 1.2 : 2.4, levels.length > 6 ? 1.2 : 2.4];
  const x = (t) => left + across * (t + 0.5);
  const y = (row) => 0.8 + up * (levels.length - row);
  const reached = [...levels, null].map(() => new Set());
  const edges = [];
  const first = backward ? level : level + 1;
  reached[first].add(position);
  const direction = backward ? 1 : -1;
  for (let row = first; row + direction in reached; row += direction) {
    const layer = backward ? row : row - 1;
    for (const t of reached[row]) {
      for (const offset of levels[layer].offsets) {
        const next = t - direction * offset;
        if (!(next in shown)) continue;
        reached[row + direction].add(next);
        const d = `M${x(t)} ${y(row)}L${x(next)} ${y(row + direction)}`;
        edges.push(shape("path", { d, class: layer === level ? "own" : "" }));
      }
    }
  }
  const dots = reached.flatMap((lit, row) =>
    shown.map((t) => shape("circle", { cx: x(t), cy: y(row), r: 0.3, class: lit.has(t) ? "on" : "" })),
  );
  const names = levels.map(({ dilation }, i) =>
    shape("text", { x: 0, y: y(i + 0.5) + 0.3, class: i === level ? "own" : "" }, `dilation ${dilation}`),
  );
  const words = labels.map((label, t) =>
    shape("text", { transform: `translate(${x(t)} ${y(0) + 1.2}) rotate(-40)`, "text-anchor": "end" }, label),
  );
  const [width, height] = [x(labels.length), y(0) + 3.6];
  const svg = shape("svg", { viewBox: `0 0 ${width} ${height}` }, ...edges, ...dots, ...names, ...words);
  svg.style.width = `${width}em`;
  const about = backward ? "the outputs that read this input" : "the inputs that this output sees";
  return [element("figcaption", "", element("var", "", "cone"), element("small", "", about)), svg];
}
