// What the explorer asks of the notebook's kernel. playground/notebook/session.py answers.

import { button, element } from "./dom.js";
import { Editor } from "./editor.js";
import { textAt } from "./rows.js";

const PATIENCE_MS = 5000;
const LATE = "Python is busy or out of reach. If it was restarted, run the cell again.";

export class Kernel {
  constructor(explorer, channel) {
    Object.assign(this, { explorer, channel });
    this.queued = new Set(); // The names of the tasks that are waiting or running.
    this.lastTask = Promise.resolve();
    this.status = element("span", "status");
    this.status.role = "status";
    this.cancel = button("tool", "Stop waiting", () => this.giveUp(), "Cancel");
    this.cancel.hidden = true;
  }

  say(text, isBad = false) {
    this.status.textContent = this.status.title = text;
    this.status.classList.toggle("kp-bad", isBad);
  }

  /** Runs tasks one at a time. One that is already queued, as by a double click, is dropped. */
  enqueue(name, task) {
    if (this.queued.has(name)) return;
    this.queued.add(name);
    this.lastTask = this.lastTask
      .then(() => this.queued.has(name) && task())
      .catch(reportError)
      .then(() => this.queued.delete(name));
  }

  giveUp() {
    this.queued.clear();
    this.channel.abandon("Cancelled.");
  }

  /** Resolves to the answer. If that is an error, it goes to `onError`, and the result is null. */
  async ask(question, doing, onError = ({ error }) => this.say(error, true)) {
    this.say(`${doing}…`);
    const late = setTimeout(() => {
      this.say(`${doing}… ${LATE}`);
      this.cancel.hidden = false;
    }, PATIENCE_MS);
    const answer = await this.channel.ask(question);
    clearTimeout(late);
    this.cancel.hidden = true;
    this.say("");
    if (answer.error) onError(answer);
    return answer.error ? null : answer;
  }

  /** Resolves to the unchanged pipeline of a target and version, adding its tab if it has none. */
  async pipelineFor(target, version = "") {
    const { explorer } = this;
    const known = explorer.unchangedPipeline(target, version);
    if (known) return known;
    const question = version ? { ask: "version", version, target } : { ask: "target", target };
    const made = await this.ask(question, `Compiling for ${target}`);
    if (made) explorer.addTab(made);
    return made;
  }

  addTarget(target) {
    this.enqueue(`target ${target}`, async () => {
      const pipeline = await this.pipelineFor(target);
      if (pipeline) this.explorer.openTabOf(pipeline);
    });
  }

  compareVersion(version) {
    this.enqueue(`version ${version}`, async () => {
      const { explorer } = this;
      const pipeline = await this.pipelineFor(explorer.pipeline.target, version);
      if (!pipeline) explorer.drawPanes(); // The menu goes back to what is shown.
      else if (!pipeline.steps.length) explorer.openTabOf(pipeline);
      else explorer.showBeside(explorer.sameStageOf(pipeline));
    });
  }

  /** Switches a pass on or off. The original pipeline keeps its tab, so the two can be compared. */
  switchPass(step) {
    if (!this.explorer.pipeline.canChange || !["optional", "skipped"].includes(step?.state)) return;
    this.enqueue(`switch ${step.name}`, async () => {
      const from = this.explorer.pipeline;
      const isReplaced = from.isSwitched && !from.drafts?.size;
      const replaces = isReplaced ? from.id : null;
      const question = { ask: "switch", pipeline: from.id, name: step.name, replaces };
      const made = await this.ask(question, "Compiling");
      if (!made) return;
      this.explorer.addTab(Object.assign(made, { isSwitched: true }), isReplaced && from);
      this.explorer.openTabOf(made);
    });
  }

  /** A draft belongs to one stage of one tab, and is shown whenever that stage is chosen. */
  edit() {
    const { explorer } = this;
    if (explorer.editButton.disabled) return;
    const { pipeline, index } = explorer;
    const stage = explorer.step.name;
    const drafts = (pipeline.drafts ??= new Map());
    const close = () => {
      drafts.delete(stage);
      explorer.root.focus({ preventScroll: true });
      explorer.pick(explorer.index);
    };
    const compile = async (text) => {
      if (drafts.get(stage) !== editor) return;
      const onError = ({ error, line }) => editor.showError(error, line);
      const question = { ask: "edit", pipeline: pipeline.id, stage, text };
      const made = await this.ask(question, "Compiling", onError);
      if (!made) return;
      if (editor.area.value === text) close(); // What was typed in the meantime is kept.
      const edited = made.steps.findIndex((step) => step.name === stage) + 1;
      explorer.addTab(made);
      explorer.openTabOf(made, made.problem ? undefined : edited);
    };
    const submit = (text) => this.enqueue(`edit ${pipeline.id} ${stage}`, () => compile(text));
    const editor = drafts.get(stage) ?? new Editor(textAt(pipeline, index), submit, close);
    drafts.set(stage, editor);
    explorer.pick(index);
    editor.area.focus({ preventScroll: true });
  }

  openSource() {
    const { pipeline, step } = this.explorer;
    if (!step?.source || step.source.startsWith("https://")) return;
    this.enqueue(`source ${step.name}`, async () => {
      const question = { ask: "source", pipeline: pipeline.id, stage: step.name };
      const file = await this.ask(question, "Reading the source");
      const isOurs = step.source.startsWith("playground/");
      const title = isOurs ? step.source : `The source of ${step.name}`;
      if (file) this.explorer.showBeside({ file, title });
    });
  }

  /** SASS takes longer than all the other stages together, so it is made when it is first seen. */
  assemble(pipeline, index) {
    if (pipeline.steps[index]?.state !== "pending") return;
    this.enqueue(`sass ${pipeline.id}`, async () => {
      const made = await this.ask({ ask: "sass", pipeline: pipeline.id }, "Assembling");
      if (!made) return;
      pipeline.steps[index] = made;
      this.explorer.pick(this.explorer.index);
    });
  }
}
