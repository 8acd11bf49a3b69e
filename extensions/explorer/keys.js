// The explorer's keyboard shortcuts.

import { element } from "./dom.js";

const KEYS = [
  ["↑ ↓", "pass"],
  ["← →", "target"],
  ["j k", "line"],
  ["d", "diff"],
  ["c", "compare"],
  ["/", "search"],
  ["n N", "next match"],
  ["f", "unfold"],
  ["o", "pass on or off"],
  ["e", "edit"],
  ["r", "run an edit"],
  ["s", "pass's source"],
  ["l", "layouts"],
  ["Esc", "let go"],
];

export function keysHelp() {
  const items = KEYS.map(([keys, what]) => element("span", "", element("kbd", "", keys), what));
  return element("div", "keys", ...items);
}

export function press(explorer, event) {
  // JupyterLab would take the arrows to change cell, and "d d" to delete this one. It may save.
  const isSave = event.key === "s" && (event.ctrlKey || event.metaKey);
  explorer.root.toggleAttribute("data-lm-suppress-shortcuts", !isSave);
  if (isSave) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    event.stopPropagation();
    if (event.key === "Escape") explorer.root.focus({ preventScroll: true });
    return;
  }
  const moveTab = (by) =>
    explorer.open((explorer.tab + by + explorer.pipelines.length) % explorer.pipelines.length);
  const moveLine = (by) => {
    const index = Math.max(0, Math.min(explorer.right.rows.length - 1, explorer.right.cursor + by));
    explorer.right.moveCursor(index);
    explorer.links.pin(explorer.right.rows[index]);
  };
  const compare = () => {
    const previous = { pipeline: explorer.pipeline, index: explorer.rail.neighbour(-1) ?? 0 };
    explorer.showBeside(explorer.beside.pipeline || !explorer.step ? {} : previous);
  };
  const action = {
    ArrowDown: () => explorer.pick(explorer.rail.neighbour(1)),
    ArrowUp: () => explorer.pick(explorer.rail.neighbour(-1)),
    Home: () => explorer.pick(0),
    End: () => explorer.pick(explorer.pipeline.steps.length - 1),
    ArrowRight: () => moveTab(1),
    ArrowLeft: () => moveTab(-1),
    Escape: () => (explorer.links.pin(null), explorer.showBeside({})),
    j: () => moveLine(1),
    k: () => moveLine(-1),
    n: () => explorer.search.step(1),
    N: () => explorer.search.step(-1),
    c: compare,
    d: () => explorer.toggleDiff(),
    e: () => explorer.kernel.edit(),
    f: () => explorer.rail.unfoldAll(),
    l: () => explorer.showLayouts(),
    o: () => explorer.kernel.switchPass(explorer.step),
    r: () => explorer.runner.run(),
    s: () => explorer.kernel.openSource(),
    "/": () => explorer.search.input.select(),
    "?": () => explorer.toggleHelp(),
  }[event.key];
  if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  event.stopPropagation();
  explorer.root.focus({ preventScroll: true }); // The focused button may be replaced.
  action();
}
