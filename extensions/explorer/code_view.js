// A pane of code that draws only the rows in view, so that its length does not matter.
//
// A row is `{text, number, origins, change, language}`. `origins` are the Python lines that it came
// from, innermost first. `change` is "added", "removed", "gap", "fault" or "diagnostic", if set.

import { element } from "./dom.js";
import { tokensOf } from "./grammars.js";

const ROW_HEIGHT = 18; // As in the style sheet.
const SPARE_ROWS = 20; // Drawn above and below the view.
const DRAWN_WHOLE = 200; // A text of up to this many rows has all of them drawn.
const LONGEST_DRAWN = 4000; // Characters of one row.

/** A row's text as it is drawn. In assembly, the tab after the opcode becomes even padding. */
function tidied({ text, language }) {
  if (language !== "asm" && language !== "ptx") return text.slice(0, LONGEST_DRAWN);
  return text.replace(/^\s+([@a-z][^\t]*?) *\t/, (_, opcode) => `    ${opcode.padEnd(15)} `);
}

/** A piece of a line, which starts at `offset`, with the ranges in `matches` marked. */
function withMatches(text, offset, matches) {
  const parts = [];
  let done = 0;
  for (const [from, to] of matches) {
    const [start, end] = [Math.max(from - offset, done), Math.min(to - offset, text.length)];
    if (start >= end) continue;
    parts.push(text.slice(done, start), element("mark", "", text.slice(start, end)));
    done = end;
  }
  return [...parts, text.slice(done)];
}

function highlighted(row, query) {
  const text = tidied(row);
  const [lower, matches] = [text.toLowerCase(), []];
  for (let at = 0; query && (at = lower.indexOf(query, at)) >= 0; at += query.length) {
    matches.push([at, at + query.length]);
  }
  const piece = (start, end) => withMatches(text.slice(start, end), start, matches);
  const parts = [];
  let done = 0;
  for (const { kind, start, end } of row.language ? tokensOf(text, row.language) : []) {
    parts.push(...piece(done, start), element("span", kind, ...piece(start, end)));
    done = end;
  }
  return [...parts, ...piece(done, text.length)];
}

export class CodeView {
  /** `listener` has `hover(row, token)`, `leave()` and `click(row)`. */
  constructor(classes, label, listener) {
    this.rows = [];
    this.isLit = () => false;
    this.query = "";
    this.cursor = -1;
    this.window = element("div", "window");
    this.sheet = element("div", "sheet", this.window);
    this.scroller = element("div", "scroller", this.sheet);
    this.scroller.tabIndex = 0;
    this.scroller.role = "region";
    this.scroller.ariaLabel = label;
    this.map = element("canvas", "map");
    this.root = element("div", `code ${classes}`, this.scroller, this.map);

    const rowOf = (event) => this.rows[event.target.closest(".kp-row")?.dataset.index];
    this.scroller.addEventListener("scroll", () => this.draw());
    this.scroller.addEventListener("mouseover", (event) =>
      listener.hover(rowOf(event), event.target.closest(".kp-op, .kp-name")),
    );
    this.scroller.addEventListener("mouseleave", () => listener.leave());
    this.scroller.addEventListener("click", (event) => {
      if (!String(getSelection())) listener.click(rowOf(event));
    });
    this.map.addEventListener("click", ({ offsetY }) =>
      this.reveal(Math.floor((offsetY / this.map.clientHeight) * this.rows.length)),
    );
    this.resizes = new ResizeObserver(() => this.resized());
    this.resizes.observe(this.scroller);
  }

  /** Lines can wrap only in a short text, in which every row is drawn. */
  show(rows, wraps = false) {
    this.wraps = wraps && rows.length <= DRAWN_WHOLE;
    this.root.classList.toggle("kp-wrapped", this.wraps);
    this.rows = rows;
    this.cursor = -1;
    const widest = rows.reduce((most, row) => Math.max(most, row.text.length), 0);
    this.sheet.style.height = `${rows.length * ROW_HEIGHT + 12}px`;
    this.sheet.style.width = `${Math.min(widest, LONGEST_DRAWN) + 14}ch`;
    this.root.style.setProperty(
      "--digits",
      String(rows.findLast((r) => r.number)?.number ?? 0).length,
    );
    this.scroller.scrollTo(0, 0);
    this.wanted = undefined;
    this.redraw();
  }

  /** A pane has no size until it is on the page, so a row to reveal may have had to wait. */
  resized() {
    if (this.wanted !== undefined) this.reveal(this.wanted);
    this.redraw();
  }

  redraw() {
    this.drawn = null;
    this.draw();
    this.drawMap();
  }

  draw() {
    const top = Math.floor(this.scroller.scrollTop / ROW_HEIGHT);
    const bottom = Math.min(
      top + Math.ceil(this.scroller.clientHeight / ROW_HEIGHT),
      this.rows.length,
    );
    // Rows that still cover the view are not redrawn, so that selected text stays selected.
    if (this.drawn && this.drawn[0] <= top && bottom <= this.drawn[1]) return;
    const whole = this.rows.length <= DRAWN_WHOLE;
    const first = whole ? 0 : Math.max(0, top - SPARE_ROWS);
    const end = whole ? this.rows.length : Math.min(this.rows.length, bottom + SPARE_ROWS);
    this.drawn = [first, end];
    this.window.style.top = `${first * ROW_HEIGHT + 6}px`;
    this.window.replaceChildren(
      ...this.rows.slice(first, end).map((r, k) => this.row(r, first + k)),
    );
  }

  row(row, index) {
    const node = element("div", `row ${row.change ?? ""}`, ...highlighted(row, this.query));
    node.classList.toggle("kp-lit", this.isLit(row));
    node.classList.toggle("kp-cursor", index === this.cursor);
    Object.assign(node.dataset, { index, number: row.number });
    return node;
  }

  /** A strip beside the scroll bar, with a tick for each change, match and lit row. */
  drawMap() {
    const height = this.scroller.clientHeight;
    const overflows = !this.wraps && this.rows.length * ROW_HEIGHT > height;
    this.map.hidden = !overflows;
    if (!height || !overflows) return;
    Object.assign(this.map, { width: 8, height });
    const [pen, style] = [this.map.getContext("2d"), getComputedStyle(this.root)];
    const scale = height / this.rows.length;
    const ticks = (colour, x, test) => {
      pen.fillStyle = style.getPropertyValue(colour);
      let reached = -1;
      this.rows.forEach((row, k) => {
        if (k * scale < reached || !test(row)) return;
        pen.fillRect(x, k * scale, 4, Math.max(scale, 2));
        reached = k * scale + Math.min(scale, 2) + (scale < 1 ? 1 : 0);
      });
    };
    ticks("--plus", 0, (row) => row.change === "added");
    ticks("--minus", 0, (row) => row.change === "removed" || row.change === "fault");
    ticks("--glow", 4, this.isLit);
    if (this.query) ticks("--accent", 4, (row) => this.matches(row));
  }

  light(isLit) {
    this.isLit = isLit;
    for (const node of this.window.children) {
      node.classList.toggle("kp-lit", isLit(this.rows[node.dataset.index]));
    }
    this.drawMap();
  }

  matches(row) {
    return tidied(row).toLowerCase().includes(this.query);
  }

  /** Marks the text everywhere, and returns the indices of the rows that have it. */
  search(query) {
    this.query = query.toLowerCase();
    this.redraw();
    return query ? [...this.rows.keys()].filter((k) => this.matches(this.rows[k])) : [];
  }

  moveCursor(index) {
    this.cursor = index;
    this.reveal(index);
    this.redraw();
  }

  reveal(index) {
    const { scrollTop, clientHeight } = this.scroller;
    this.wanted = clientHeight ? undefined : index;
    if (index < 0 || !clientHeight) return;
    const y = this.wraps ? (this.window.children[index]?.offsetTop ?? 0) : index * ROW_HEIGHT;
    if (y < scrollTop || y + 3 * ROW_HEIGHT > scrollTop + clientHeight) {
      this.scroller.scrollTop = ROW_HEIGHT * Math.round((y - clientHeight / 4) / ROW_HEIGHT);
      this.draw();
    }
  }

  revealLit() {
    this.reveal(this.rows.findIndex(this.isLit));
  }
}
