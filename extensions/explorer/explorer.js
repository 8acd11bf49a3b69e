// The explorer's browser half: an anywidget module with no dependencies and no build step.
// playground/notebook/explorer.py makes its document. Text only ever enters the page as text nodes.

/** An element with classes and children. Children that are strings become text. */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

// Highlighting. A grammar maps token classes to patterns, and the first to match wins.

const STRING = /"(?:[^"\\]|\\.)*"/;
const NUMBER = /(?<![\w.])-?(?:0[xfd][\da-fA-F]+|\d+(?:\.\d*)?(?:e[+-]?\d+)?)\b/;
const ASSEMBLY = {
  comment: /;.*|\/\/.*|# .*/,
  label: /^\S.*:$|\.?LBB\w+|<[^>]*>/,
  op: /(?<=^\s+)[a-zA-Z][\w.]*/,
  value: /%\w+|\b(?:[xyz]mm\d+|k[0-7]|[re](?:[a-d]x|[sd]i|[sbi]p)|r\d+[dwb]?|[xwvqsdRP]\d+)\b/,
  type: /\b(?:[xyz]mmword|[dq]?word|byte|ptr)\b/,
  number: NUMBER,
};
const GRAMMARS = {
  python: {
    comment: /#.*/,
    string: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/,
    keyword:
      /\b(?:and|assert|break|continue|def|elif|else|for|if|in|is|lambda|not|or|pass|return|while|with|None|True|False)\b/,
    type: /\b(?:b?f16|f32|f64|[iu](?:8|16|32|64)|bool_|GlobalTensor|LocalTensor|Const)\b/,
    op: /\b[A-Za-z_]\w*(?=\()/,
    number: NUMBER,
  },
  mlir: {
    comment: /\/\/.*/,
    string: STRING,
    value: /%[\w$.#-]+/,
    label: /[\^@][\w$.]+/,
    op: /(?<=^\s*(?:%[^=]*= )?)(?:[a-z_]\w*\.[\w.]+|module|return)\b/,
    type: /![\w.]+|\b(?:memref|vector|index)\b|(?<=\b|x)(?:b?f|[su]?i)\d+\b/,
    keyword: /\b(?:to|step|iter_args|else|do|kernel|attributes|true|false)\b/,
    number: NUMBER,
  },
  llvm: {
    comment: /;.*/,
    string: STRING,
    value: /%[\w$.-]+/,
    label: /@[\w$.]+|^[\w.-]+:/,
    op: /(?<=^\s+(?:%\S+ = )?)(?:tail )?[a-z]\w*/,
    type: /\b(?:i\d+|half|bfloat|float|double|ptr|void|label)\b/,
    keyword: /\b(?:define|declare|attributes|to|align|addrspace|true|false|poison)\b/,
    number: NUMBER,
  },
  ptx: {
    comment: /\/\/.*/,
    string: STRING,
    value: /%[\w.]+/,
    label: /\$\w+/,
    op: /(?<=^\s+(?:@!?%\w+ )?)[a-z][\w.:]*/,
    type: /\.(?:[bfsu]\d+|pred)\b/,
    keyword: /\.[a-z_]\w*/,
    number: NUMBER,
  },
  asm: ASSEMBLY,
  sass: ASSEMBLY,
};

const scanners = new Map();

/** One line as a list of strings and spans. */
function highlight(line, language) {
  if (!scanners.has(language)) {
    const groups = Object.entries(GRAMMARS[language]).map(([k, p]) => `(?<${k}>${p.source})`);
    scanners.set(language, new RegExp(groups.join("|"), "g"));
  }
  const parts = [];
  let done = 0;
  for (const match of line.matchAll(scanners.get(language))) {
    const kind = Object.keys(match.groups).find((name) => match.groups[name] !== undefined);
    parts.push(line.slice(done, match.index), element("span", `pg-${kind}`, match[0]));
    done = match.index + match[0].length;
  }
  return [...parts, line.slice(done)];
}

// The diff.

/** A line without what changes when a pass merely adds an op above it, or a region around it. */
function canonical(line) {
  return line
    .trim()
    .replace(/%\d+\b/g, "%")
    .replace(/(%[\w$.-]+?)_\d+\b/g, "$1")
    .replace(/\^bb\d+/g, "^bb")
    .replace(/^\d+:.*/, "label:");
}

// The search keeps memory that grows with the square of the number of edits.
const MOST_EDITS = 3000;

/** Myers' algorithm: the index pairs of a longest common subsequence, or null past MOST_EDITS. */
function commonLines(a, b) {
  // rounds[d][k + d] is how far into `a` one gets with d edits, on the diagonal k = x - y.
  const rounds = [];
  const reach = (d, k) => (d < 0 ? 0 : rounds[d][k + d]);
  const inserts = (d, k) => k === -d || (k !== d && reach(d - 1, k - 1) < reach(d - 1, k + 1));
  const start = (d, k) => (inserts(d, k) ? reach(d - 1, k + 1) : reach(d - 1, k - 1) + 1);
  const walkBack = (d, k) => {
    const pairs = [];
    for (; d >= 0; k += inserts(d, k) ? 1 : -1, d--) {
      for (let x = reach(d, k) - 1; x >= start(d, k); x--) pairs.push([x, x - k]);
    }
    return pairs.reverse();
  };
  for (let d = 0; d <= MOST_EDITS; d++) {
    rounds.push(new Int32Array(2 * d + 1));
    for (let k = -d; k <= d; k += 2) {
      let x = start(d, k);
      while (x < a.length && x - k < b.length && a[x] === b[x - k]) x++;
      rounds[d][k + d] = x;
      if (x >= a.length && x - k >= b.length) return walkBack(d, k);
    }
  }
  return null;
}

function rowsOf([lines, origins]) {
  return lines.map((text, k) => ({ text, origin: origins[k], number: k + 1, change: "" }));
}

/** The rows of `after`, with those that left `before` in their places. */
function diff(before, after) {
  const keys = [before, after].map((rows) => rows.map((row) => canonical(row.text)));
  // A lowering rewrites most lines. Leaving out those with no twin keeps the search short.
  const [left, right] = keys.map((own, side) => {
    const others = new Set(keys[1 - side]);
    return [...own.keys()].filter((k) => others.has(own[k]));
  });
  const common = commonLines(left.map((k) => keys[0][k]), right.map((k) => keys[1][k])) ?? [];
  const anchors = common.map(([x, y]) => [left[x], right[y]]);
  const rows = [];
  let [x, y] = [0, 0];
  for (const [nextX, nextY] of [...anchors, [before.length, after.length]]) {
    while (x < nextX) rows.push({ ...before[x++], number: "", change: "removed" });
    while (y < nextY) rows.push({ ...after[y++], change: "added" });
    if (y < after.length) rows.push(after[y]);
    [x, y] = [x + 1, y + 1];
  }
  return rows;
}

// The view.

const LANGUAGES = {
  python: "Python", mlir: "MLIR", llvm: "LLVM IR", ptx: "PTX", sass: "SASS", asm: "Assembly",
};

function rowElement({ text, origin, number, change }, language) {
  // Assemblers put a tab after the opcode, which leaves the operands ragged.
  if (GRAMMARS[language] === ASSEMBLY || language === "ptx") {
    text = text.replace(/^\s+([@a-z][^\t]*?) *\t/, (_, opcode) => `    ${opcode.padEnd(15)} `);
  }
  const code = element("span", "pg-text", ...highlight(text, language));
  const row = element("div", change ? `pg-row pg-${change}` : "pg-row", code);
  row.dataset.number = number;
  if (origin) row.dataset.origin = origin;
  return row;
}

function button(className, action, ...children) {
  const node = element("button", className, ...children);
  node.type = "button";
  node.addEventListener("click", action);
  return node;
}

/** Scrolls `pane` alone. `scrollIntoView` would move the whole notebook too. */
function reveal(pane, node) {
  if (!node) return;
  const [outer, inner] = [pane.getBoundingClientRect(), node.getBoundingClientRect()];
  if (inner.top < outer.top || inner.bottom > outer.bottom) {
    pane.scrollTop += inner.top - outer.top - outer.height / 3;
  }
}

class Explorer {
  constructor({ name, chosen, functions, pipelines }) {
    this.pipelines = pipelines;
    this.showsDiff = true;
    this.pinned = null;

    this.tabs = pipelines.map((each, tab) => button("pg-tab", () => this.open(tab), each.title));
    this.toggle = button("pg-toggle", () => this.toggleDiff(), "Diff");
    this.toggle.title = "Mark what this pass changed (d)";
    this.rail = element("nav", "pg-rail");
    this.rail.ariaLabel = "Passes";
    this.about = element("div", "pg-about");
    this.source = element("div", "pg-source pg-code");
    this.listing = element("div", "pg-listing pg-code");
    for (const { label, firstLine, lines } of functions) {
      const rows = lines.map((text, k) => {
        const number = firstLine + k;
        return rowElement({ text, number, origin: `${label}:${number}` }, "python");
      });
      this.source.append(element("div", "pg-lines", ...rows));
    }
    const hint = element("span", "pg-hint", "↑↓ pass   ←→ target   d diff");
    const title = element("span", "pg-name", name);
    this.root = element(
      "div",
      "pg-explorer",
      element("header", "pg-header", title, ...this.tabs, hint, this.toggle),
      element("div", "pg-body", this.rail, this.about, this.source, this.listing),
    );
    this.root.tabIndex = 0;
    // JupyterLab would otherwise take the arrows to change cell, and "d d" to delete this one.
    this.root.dataset.lmSuppressShortcuts = "true";
    this.root.addEventListener("keydown", (event) => this.press(event));
    this.listen(this.source, this.listing);
    this.listen(this.listing, this.source);
    this.open(...chosen);
  }

  get steps() {
    return this.pipelines[this.tab].steps;
  }

  /** Show a target's pipeline, staying on the same pass if it has one of that name. */
  open(tab, index) {
    const name = this.tab === undefined ? null : this.steps[this.index]?.name;
    this.tab = tab;
    this.tabs.forEach((node, k) => (node.ariaPressed = k === tab));
    this.buttons = this.steps.map((step, k) => {
      const time = step.seconds ? `${(step.seconds * 1e3).toFixed(1)} ms` : "";
      const parts = [element("span", "pg-pass", step.name), element("span", "pg-time", time)];
      const node = button(step.listing ? "pg-step" : "pg-step pg-idle", () => this.pick(k), ...parts);
      node.dataset.stage = step.name;
      node.tabIndex = -1;
      return node;
    });
    this.rail.replaceChildren(...this.buttons);
    if (this.steps.length) {
      const same = this.steps.findIndex((step) => step.name === name);
      this.pick(index ?? (same < 0 ? this.steps.length - 1 : same));
    } else {
      this.about.replaceChildren("The kernel does not compile for this target.");
      this.listing.replaceChildren(element("div", "pg-problem", this.pipelines[tab].problem));
    }
  }

  rowsAt(index) {
    return rowsOf(this.steps.findLast((step, k) => k <= index && step.listing).listing);
  }

  pick(index) {
    const step = this.steps[index];
    if (!step) return;
    this.index = index;
    this.buttons.forEach((node, k) => (node.ariaCurrent = k === index ? "step" : null));
    reveal(this.rail, this.buttons[index]);

    const comparable = this.steps[index - 1]?.language === step.language;
    const plain = this.rowsAt(index);
    const marked = comparable ? diff(this.rowsAt(index - 1), plain) : plain;
    this.toggle.disabled = !comparable;
    this.toggle.ariaPressed = comparable && this.showsDiff;
    this.describe(step, comparable ? marked : null);

    const lines = element("div", "pg-lines");
    for (const row of this.showsDiff ? marked : plain) lines.append(rowElement(row, step.language));
    this.listing.replaceChildren(lines);
    this.listing.scrollTo(0, 0);
    this.light(this.pinned);
    const first = (selector) => this.listing.querySelector(selector);
    reveal(this.listing, first(".pg-lit") ?? first(".pg-added, .pg-removed"));
  }

  describe(step, marked) {
    const heading = element("div", "pg-heading", element("b", "", step.name));
    heading.append(element("span", "pg-language", LANGUAGES[step.language]));
    const count = (change) => marked.filter((row) => row.change === change).length;
    if (marked && count("added") + count("removed")) {
      heading.append(element("span", "pg-plus", `+${count("added")}`));
      heading.append(element("span", "pg-minus", `−${count("removed")}`));
    } else if (marked) {
      heading.append(step.listing ? "changed only names or operands" : "changed nothing");
    }
    if (step.note) heading.append(element("span", "pg-note", step.note));
    const prose = step.about.split("`").map((text, k) => (k % 2 ? element("code", "", text) : text));
    this.about.replaceChildren(heading, element("div", "pg-prose", ...prose));
  }

  toggleDiff() {
    this.showsDiff = !this.showsDiff;
    this.pick(this.index);
  }

  /** Hovering a line lights its counterparts. A click keeps them lit from pass to pass. */
  listen(pane, other) {
    const originOf = (event) => event.target.closest(".pg-row")?.dataset.origin ?? null;
    pane.addEventListener("mouseover", (event) => this.light(originOf(event) ?? this.pinned));
    pane.addEventListener("mouseleave", () => this.light(this.pinned));
    pane.addEventListener("click", (event) => {
      this.pinned = originOf(event) === this.pinned ? null : originOf(event);
      this.light(this.pinned);
      reveal(other, other.querySelector(".pg-lit"));
    });
  }

  light(origin) {
    for (const row of this.root.querySelectorAll(".pg-lit")) row.classList.remove("pg-lit");
    if (!origin) return;
    for (const row of this.root.querySelectorAll(`[data-origin="${CSS.escape(origin)}"]`)) {
      row.classList.add("pg-lit");
    }
  }

  press(event) {
    const turn = (by) => this.open((this.tab + by + this.tabs.length) % this.tabs.length);
    const action = {
      ArrowDown: () => this.pick(this.index + 1),
      ArrowUp: () => this.pick(this.index - 1),
      Home: () => this.pick(0),
      End: () => this.pick(this.steps.length - 1),
      ArrowRight: () => turn(1),
      ArrowLeft: () => turn(-1),
      d: () => this.toggleDiff(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey || event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    this.root.focus({ preventScroll: true }); // The focused button may be about to go.
    action();
  }
}

async function render({ model, el }) {
  const packed = new Blob([model.get("document")]).stream();
  const unpacked = packed.pipeThrough(new DecompressionStream("gzip"));
  const explorer = new Explorer(await new Response(unpacked).json());
  el.append(explorer.root);
  requestAnimationFrame(() => reveal(explorer.rail, explorer.buttons[explorer.index]));
}

export default { render };
