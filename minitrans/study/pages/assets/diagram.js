// The diagram of the model, and the row of steps. Both show where the pass has got to.

const nodes = [];

function drawPart(part, go) {
  if (part.inside.length) {
    const label = part.label ? span("label", part.label) : "";
    return element("div", part.shape, label, ...part.inside.map((child) => drawPart(child, go)));
  }
  const node = element("button", part.shape, part.shape === "fork" ? "" : part.label);
  node.title = part.label;
  node.onclick = () => {
    const steps = [part.forward, part.backward].filter((number) => number !== null);
    const back = current >= content.turn;
    const nearest = back ? steps.at(-1) : steps[0];
    go(nearest === current ? steps.at(back ? 0 : -1) : nearest); // a second click turns round
  };
  node.disabled = part.forward === null && part.backward === null;
  nodes.push([node, part]);
  return node;
}

function drawProgress(go) {
  return content.steps.map((step, number) => {
    const tick = element("button", number < content.turn ? "ahead" : "back");
    tick.title = `${number < content.turn ? "Forward" : "Backward"}: ${step.title}`;
    tick.tabIndex = -1;
    tick.onclick = () => go(number);
    return tick;
  });
}

function markPlace(number) {
  for (const [node, { forward, backward }] of nodes) {
    node.classList.toggle("passed", forward !== null && forward <= number);
    node.classList.toggle("returned", backward !== null && backward <= number);
    const here = forward === number || backward === number;
    node.classList.toggle("here", here);
    if (here) {
      const panel = byId("diagram");
      const middle = panel.getBoundingClientRect().top + panel.clientHeight / 2;
      panel.scrollTop += node.getBoundingClientRect().top - middle;
    }
  }
  [...byId("progress").children].forEach((tick, i) => {
    tick.classList.toggle("passed", i <= number);
    tick.classList.toggle("here", i === number);
  });
}
