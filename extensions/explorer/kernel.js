// What the explorer asks of the notebook's kernel. playground/notebook/session.py answers.

import { element } from "./dom.js";
import { Editor } from "./editor.js";
import { textAt } from "./rows.js";

export class Kernel {
  /** `sendQuestion` resolves to the answer. */
  constructor(explorer, sendQuestion) {
    Object.assign(this, { explorer, sendQuestion });
    this.status = element("span", "status");
    this.status.role = "status";
  }

  say(text, isBad = false) {
    this.status.textContent = this.status.title = text;
    this.status.classList.toggle("kp-bad", isBad);
  }

  /** Resolves to the answer. If that is an error, it goes to `onError`, and the result is null. */
  async ask(question, doing, onError = ({ error }) => this.say(error, true)) {
    this.say(`${doing}…`);
    const late = setTimeout(() => this.say(`${doing}… The kernel is busy, or has stopped.`), 8000);
    const answer = await this.sendQuestion({ pipeline: this.explorer.pipeline.id, ...question });
    clearTimeout(late);
    this.say("");
    if (answer.error) onError(answer);
    return answer.error ? null : answer;
  }

  async addTarget(target) {
    const known = this.explorer.pipelines.findIndex(
      (each) => each.target === target && !each.suffix,
    );
    if (known >= 0) return this.explorer.open(known);
    const pipeline = await this.ask({ ask: "target", target }, `Compiling for ${target}`);
    if (pipeline) this.explorer.open(this.explorer.pipelines.push(pipeline) - 1);
  }

  async compareVersion(index) {
    const { target } = this.explorer.pipeline;
    const pipeline = await this.ask({ ask: "version", index, target }, "Compiling that version");
    if (!pipeline) return;
    this.explorer.pipelines.push(
      Object.assign(pipeline, { suffix: `of ${this.explorer.versions[index]}` }),
    );
    const same = pipeline.steps.findIndex((step) => step.name === this.explorer.step?.name);
    this.explorer.drawTabs();
    if (!pipeline.steps.length) return this.explorer.open(this.explorer.pipelines.length - 1);
    this.explorer.showBeside({
      pipeline,
      index: same < 0 ? pipeline.steps.length - 1 : same,
      follows: true,
    });
  }

  /** Switches a pass on or off. The original pipeline keeps its tab, so the two can be compared. */
  async switchPass(step) {
    const from = this.explorer.pipeline;
    if (!from.canChange || !["optional", "skipped"].includes(step?.state)) return;
    const isOff = (each) => each.state === (each === step ? "optional" : "skipped");
    const names = from.steps.filter(isOff).map((each) => each.name);
    const pipeline = await this.ask({ ask: "skip", names }, "Compiling");
    if (!pipeline) return this.explorer.pick(this.explorer.index);
    const suffix = names.length ? `without ${names.join(", ")}` : "with every pass";
    const tab = from.isSwitched
      ? this.explorer.pipelines.indexOf(from)
      : this.explorer.pipelines.length;
    this.explorer.pipelines[tab] = Object.assign(pipeline, { suffix, isSwitched: true });
    this.explorer.open(tab);
  }

  edit() {
    if (this.editor || this.explorer.editButton.disabled) return;
    const [pipeline, stage] = [this.explorer.pipeline.id, this.explorer.step.name];
    const close = () => {
      this.editor?.root.remove();
      this.editor = null;
      this.explorer.root.focus({ preventScroll: true });
    };
    const compile = async (text) => {
      const onError = ({ error, line }) => this.editor?.showError(error, line);
      const made = await this.ask({ ask: "edit", pipeline, stage, text }, "Compiling", onError);
      if (!made) return;
      close();
      const edited = made.steps.findIndex((step) => step.name === stage) + 1;
      const tab = this.explorer.pipelines.push(Object.assign(made, { suffix: "edited" })) - 1;
      this.explorer.open(tab, made.problem ? undefined : edited);
    };
    this.editor = new Editor(textAt(this.explorer.pipeline, this.explorer.index), compile, close);
    this.explorer.rightPane.append(this.editor.root);
    this.editor.area.focus({ preventScroll: true });
  }

  async openSource() {
    const { name, source } = this.explorer.step ?? {};
    if (!source || source.startsWith("https://")) return;
    const file = await this.ask({ ask: "source", stage: name }, "Reading the source");
    const title = source.startsWith("playground/") ? source : `The source of ${name}`;
    if (file) this.explorer.showBeside({ file, title });
  }

  /** SASS takes longer than all the other stages together, so it is made when it is first seen. */
  async assemble(pipeline, index) {
    const step = pipeline.steps[index];
    if (step?.state !== "pending" || step.isAsked) return;
    step.isAsked = true;
    const made = await this.ask({ ask: "sass", pipeline: pipeline.id }, "Assembling");
    step.isAsked = false;
    if (!made) return;
    pipeline.steps[index] = made;
    this.explorer.pick(this.explorer.index);
  }
}
