// Highlights a Python line together with the IR made from it, and explains the hovered token.

import { element, prose } from "./dom.js";
import { explain } from "./rows.js";

export class Links {
  constructor() {
    this.views = [];
    this.pinned = null; // The origins of the line that was clicked. It stays lit from pass to pass.
    this.tip = element("div", "tip");
    this.tip.role = "tooltip";
    this.tip.hidden = true;
  }

  hover(row, token) {
    this.light(row?.origins.length ? row.origins : this.pinned);
    const text = row && token && explain(row, token);
    this.tip.hidden = !text;
    if (!text) return;
    this.tip.replaceChildren(element("b", "", token.textContent), " ", ...prose(text));
    const [frame, box] = [this.tip.parentNode, token].map((node) => node.getBoundingClientRect());
    const left = Math.min(box.left - frame.left, frame.width - this.tip.offsetWidth - 8);
    const below = box.bottom - frame.top + 4;
    const fits = below + this.tip.offsetHeight < frame.height;
    this.tip.style.left = `${Math.max(left, 4)}px`;
    this.tip.style.top = `${fits ? below : box.top - frame.top - this.tip.offsetHeight - 4}px`;
  }

  leave() {
    this.tip.hidden = true;
    this.light(this.pinned);
  }

  pin(row) {
    this.pinned = row?.origins.length ? row.origins : null;
    this.light(this.pinned);
    for (const view of this.views.filter((each) => !each.rows.includes(row))) view.revealLit();
  }

  click(row) {
    this.pin(row?.origins[0] === this.pinned?.[0] ? null : row);
  }

  /** A helper's op belongs to its own line, and also to each call that it was inlined through. */
  light(origins) {
    if (String(origins) === String(this.lit)) return;
    this.lit = origins;
    const isLit = (row) =>
      !!origins &&
      (row.isSource ? origins.includes(row.origins[0]) : row.origins.includes(origins[0]));
    for (const view of this.views) view.light(isLit);
  }
}
