// A stage's text, open for editing.

import { button, element } from "./dom.js";

export class Editor {
  /** `compile` is given the text. The draft is kept until it compiles or is discarded. */
  constructor(text, compile, discard) {
    this.area = Object.assign(element("textarea", "draft"), { value: text, spellcheck: false });
    this.area.wrap = "off";
    this.area.ariaLabel = "The stage's text";
    this.area.setSelectionRange(0, 0);
    this.area.addEventListener("keydown", (event) => {
      if (event.key !== "Enter" || !(event.ctrlKey || event.metaKey || event.shiftKey)) return;
      event.preventDefault();
      compile(this.area.value);
    });
    this.complaint = element("span", "complaint");
    this.complaint.role = "alert";
    const go = button(
      "tool primary",
      "Ctrl+Enter",
      () => compile(this.area.value),
      "Compile onward",
    );
    const footer = element(
      "div",
      "editor-bar",
      this.complaint,
      button("tool", "", discard, "Discard"),
      go,
    );
    this.root = element("div", "editor", this.area, footer);
  }

  showError(message, line) {
    this.complaint.textContent = line ? `Line ${line}: ${message}` : message;
    this.area.focus({ preventScroll: true });
    if (!line) return;
    const lines = this.area.value.split("\n");
    const end = lines.slice(0, line).join("\n").length;
    this.area.setSelectionRange(end - (lines[line - 1]?.length ?? 0), end);
    this.area.scrollTop =
      (this.area.scrollHeight * line) / lines.length - this.area.clientHeight / 2;
  }
}
