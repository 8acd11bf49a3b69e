// The bar over a tab that has an edit or a skipped pass: it runs that code, or names it in Python.

import { button, element, prose } from "./dom.js";

export class Runner {
  /** `name` is the kernel's. Each pipeline keeps its own `report`. */
  constructor(kernel, name) {
    this.kernel = kernel;
    this.running = null; // The pipeline whose code is running.
    const about = "Repeat the last launch with this code, on copies of its arrays (r)";
    this.runButton = button("tool primary", about, () => this.run(), "Run");
    this.stopButton = button("tool", "End the run", () => this.stop(), "Stop");
    this.verdict = element("span", "verdict");
    this.verdict.ariaLive = "polite";
    this.name = Object.assign(element("input", "variable"), { spellcheck: false });
    this.name.value = `${name}_edited`;
    this.name.ariaLabel = "The variable's name";
    this.name.addEventListener("keydown", ({ key }) => key === "Enter" && this.define());
    const title = "Put this kernel in a variable, to launch or time it in a cell";
    const naming = element(
      "span",
      "naming",
      button("tool", title, () => this.define(), "Use in Python as"),
      this.name,
    );
    this.defined = element("div", "defined");
    this.details = element("div", "details");
    const bar = element("div", "run-bar", this.runButton, this.stopButton, this.verdict, naming);
    this.root = element("div", "runner", bar, this.defined, this.details);
  }

  show(pipeline) {
    this.pipeline = pipeline;
    this.root.hidden = !pipeline.isChanged || !!pipeline.problem;
    const { verdict, agrees, details = [], setting } = pipeline.report ?? {};
    const isRunning = this.running === pipeline;
    const waiting = isRunning ? "Running…" : "Try this code, and compare it with the original.";
    this.runButton.ariaDisabled = !!this.running;
    this.stopButton.hidden = !this.running;
    this.verdict.replaceChildren(...prose(verdict ?? waiting));
    this.verdict.classList.toggle("kp-good", !!agrees);
    this.verdict.classList.toggle("kp-bad", !!verdict && !agrees);
    this.defined.replaceChildren(...prose(pipeline.defined ?? ""));
    this.defined.hidden = !pipeline.defined;
    this.details.hidden = !details.length;
    this.details.replaceChildren(
      ...details.map(([title, text]) =>
        element("div", "outcome", element("b", "", title), element("pre", "", text)),
      ),
      element("div", "setting", setting),
    );
  }

  async run() {
    const { pipeline } = this;
    if (this.running || this.root.hidden) return;
    this.running = pipeline;
    pipeline.report = null;
    this.show(pipeline);
    const fail = ({ error }) => {
      pipeline.report = { verdict: error };
      // If the wait was cancelled, the run goes on.
      this.kernel.channel.send({ ask: "stop", pipeline: pipeline.id });
    };
    const ask = (what) => this.kernel.ask({ ask: what, pipeline: pipeline.id }, "Running", fail);
    await ask("run");
    // Python waits a moment before it says that there is no report yet.
    while (!pipeline.report) {
      const answer = await ask("report");
      if (answer) pipeline.report = answer.report;
    }
    this.running = null;
    this.show(this.pipeline);
  }

  stop() {
    this.runButton.focus({ preventScroll: true });
    this.kernel.channel.send({ ask: "stop", pipeline: this.running.id });
  }

  define() {
    const [{ pipeline }, name] = [this, this.name.value.trim()];
    this.kernel.enqueue(`define ${name}`, async () => {
      const fail = ({ error }) => (pipeline.defined = error);
      const question = { ask: "define", pipeline: pipeline.id, name };
      const made = await this.kernel.ask(question, "Defining", fail);
      if (made) pipeline.defined = `In a cell, \`${made.example}\` runs this on ${made.target}.`;
      this.show(this.pipeline);
    });
  }
}
