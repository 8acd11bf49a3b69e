// The rail: the list of a pipeline's steps, with runs of passes that changed nothing folded away.

import { button, count, element, reveal } from "./dom.js";

const isIdle = (step) => !step.listing && step.state !== "skipped";

/** The number of ops in a new language, and otherwise the change in that number. */
function opsOf(step, previous) {
  if (!step.ops || !step.listing) return element("span", "ops");
  const isNew = previous?.language !== step.language;
  const change = step.ops - (previous?.ops ?? 0);
  const sign = change > 0 ? "+" : change < 0 ? "−" : "±";
  const text = isNew ? count(step.ops) : `${sign}${count(Math.abs(change))}`;
  const node = element(
    "span",
    isNew || !change ? "ops" : `ops ${change > 0 ? "more" : "fewer"}`,
    text,
  );
  node.title = `${count(step.ops)} ops after this step`;
  return node;
}

function timeOf({ seconds, state }) {
  if (state === "skipped") return "off";
  if (seconds >= 1) return `${seconds.toFixed(1)} s`;
  const ms = seconds * 1e3;
  return ms ? `${ms.toFixed(ms < 10 ? 1 : 0)} ms` : "";
}

export class Rail {
  /** `pick` is given a step's index, and `toggle` the step whose switch was clicked. */
  constructor(pick, toggle) {
    Object.assign(this, { pick, toggle });
    this.unfolded = new Set();
    this.root = element("nav", "rail");
    this.root.ariaLabel = "Passes";
  }

  show(pipeline, current) {
    Object.assign(this, { pipeline, current });
    const { steps } = pipeline;
    const nodes = [];
    this.visible = [];
    for (let k = 0, end; k < steps.length; k = end) {
      for (end = k + 1; isIdle(steps[k]) && steps[end] && isIdle(steps[end]);) end++;
      const hasDraft = steps.slice(k, end).some((step) => pipeline.drafts?.has(step.name));
      const isOpen =
        this.unfolded.has(steps[k].name) || hasDraft || (k <= current && current < end);
      if (isIdle(steps[k])) nodes.push(this.fold(steps.slice(k, end), isOpen));
      for (let each = k; each < end && (isOpen || !isIdle(steps[k])); each++) {
        nodes.push(this.step(each));
        this.visible.push(each);
      }
    }
    this.root.replaceChildren(...nodes);
    this.revealCurrent();
  }

  revealCurrent() {
    reveal(this.root, this.root.querySelector("[aria-current]"));
  }

  /** The index of the step that is `by` places on, passing over those that are folded. */
  neighbour(by) {
    return this.visible[this.visible.indexOf(this.current) + by];
  }

  unfoldAll() {
    const names = this.unfolded.size ? [] : this.pipeline.steps.map((step) => step.name);
    this.unfolded = new Set(names);
    this.show(this.pipeline, this.current);
  }

  fold(steps, isOpen) {
    const flip = () => {
      if (!this.unfolded.delete(steps[0].name)) this.unfolded.add(steps[0].name);
      this.show(this.pipeline, this.current);
    };
    const names = steps.map((step) => step.name).join(", ");
    const text = `${steps.length} ${steps.length > 1 ? "passes" : "pass"} changed nothing`;
    const node = button("fold", names, flip, text);
    node.ariaExpanded = isOpen;
    node.tabIndex = -1;
    return node;
  }

  step(index) {
    const [step, previous] = [this.pipeline.steps[index], this.pipeline.steps[index - 1]];
    const parts = [
      element("span", "pass", step.name),
      this.pipeline.drafts?.has(step.name) && element("span", "has-draft", "draft"),
      opsOf(step, previous),
      element("span", "time", timeOf(step)),
    ];
    const main = button("pick", step.name, () => this.pick(index), ...parts);
    main.tabIndex = -1;
    let mark = element("span", "dot");
    if (this.pipeline.canChange && ["optional", "skipped"].includes(step.state)) {
      mark = Object.assign(element("input", "switch"), { type: "checkbox", tabIndex: -1 });
      mark.checked = step.state === "optional";
      mark.title = mark.ariaLabel = `Run ${step.name} (o)`;
      // The box shows what was compiled, so it changes only when Python's answer is drawn.
      mark.addEventListener("click", (event) => (event.preventDefault(), this.toggle(step)));
    }
    const node = element("div", `step ${step.state} ${isIdle(step) ? "idle" : ""}`, mark, main);
    node.dataset.stage = step.name;
    if (index === this.current) node.ariaCurrent = "step";
    return node;
  }
}
