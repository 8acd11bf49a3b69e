// The search box of a CodeView.

import { count, element } from "./dom.js";

export class Search {
  constructor(view) {
    this.view = view;
    this.found = [];
    this.input = Object.assign(element("input", ""), { type: "search", placeholder: "Search  /" });
    this.input.ariaLabel = "Search the stage";
    this.tally = element("span", "tally");
    this.root = element("label", "search", this.input, this.tally);
    this.input.addEventListener("input", () => this.run());
    this.input.addEventListener("keydown", ({ key, shiftKey }) => {
      if (key === "Enter") this.step(shiftKey ? -1 : 1);
    });
  }

  run() {
    if (!this.input.value && !this.view.query) return;
    this.found = this.view.search(this.input.value);
    this.at = -1;
    this.tally.textContent = this.input.value && "none";
    this.step(1);
  }

  step(by) {
    const { length } = this.found;
    if (!length) return;
    this.at = (this.at + by + length) % length;
    this.tally.textContent = `${count(this.at + 1)}/${count(length)}`;
    this.view.moveCursor(this.found[this.at]);
  }
}
