// The explorer: tabs for targets, a rail of passes, and two panes of code.
// playground/notebook/explorer.py makes its document, and session.py answers its questions.

import { describe, keysHelp } from "./about.js";
import { CodeView } from "./code_view.js";
import { sideBySide, unified } from "./diff.js";
import { button, element, menu, prose } from "./dom.js";
import { Editor } from "./editor.js";
import { LayoutView, tilesOf } from "./layouts.js";
import { Links } from "./links.js";
import { Rail } from "./rail.js";
import { LANGUAGES, plainRows, sourceRows, stageRows, textAt, withDiagnostic } from "./rows.js";
import { Search } from "./search.js";

const hasLayouts = (step) => step.listing?.[0].some((line) => line.includes("pg.layout = "));

export class Explorer {
  /** `ask` sends a question to the notebook's kernel, and resolves to the answer. */
  constructor({ name, chosen, banner, pipelines, targets, versions }, ask) {
    Object.assign(this, { name, pipelines, targets, versions, sendQuestion: ask });
    this.showsDiff = true;
    // The left pane has the Python, or `{pipeline, index}`, `{file}` or `{layouts}`.
    this.beside = {};

    this.links = new Links();
    const listener = {
      hover: (row, token) => this.links.hover(row, token),
      leave: () => this.links.leave(),
      click: (row) => (this.links.click(row), this.drawLayoutOf(row)),
    };
    this.left = new CodeView("source", "Left pane", listener);
    this.right = new CodeView("listing", "The chosen stage", listener);
    this.links.views = [this.left, this.right];
    for (const [view, other] of [this.links.views, this.links.views.toReversed()]) {
      view.scroller.addEventListener("scroll", () => {
        if (this.isLevel) other.scroller.scrollTop = view.scroller.scrollTop;
      });
    }
    this.layouts = new LayoutView((row) => this.showLine(row.number));
    this.search = new Search(this.right);
    this.rail = new Rail(
      (index) => this.pick(index),
      (step) => this.switchPass(step),
    );
    this.build(banner);
    this.open(...chosen);
  }

  build(banner) {
    this.tabs = element("div", "tabs");
    this.status = element("span", "status");
    this.status.role = "status";
    this.help = Object.assign(keysHelp(), { hidden: true });
    this.about = element("div", "about");
    this.diffButton = button("tool", "Mark what changed (d)", () => this.toggleDiff(), "Diff");
    this.editButton = button("tool", "Edit, and compile onward (e)", () => this.edit(), "Edit");
    this.leftBar = element("div", "bar");
    this.rightBar = element(
      "div",
      "bar",
      this.search.root,
      this.diffButton,
      this.editButton,
      button("tool", "Copy this stage", () => this.copy(), "Copy"),
      button("tool", "Save this stage as a file", () => this.download(), "Download"),
    );
    this.leftPane = element("div", "pane left", this.leftBar, this.left.root, this.layouts.root);
    this.rightPane = element("div", "pane right", this.rightBar, this.right.root);
    const keys = button("tool", "Keys (?)", () => this.toggleHelp(), "Keys");
    this.root = element(
      "div",
      "explorer",
      element("header", "header", element("span", "title", this.name), this.tabs, this.status, keys),
      this.help,
      banner && element("div", "banner", ...prose(banner)),
      element("div", "body", this.rail.root, this.about, this.leftPane, this.rightPane),
      this.links.tip,
    );
    this.root.tabIndex = 0;
    // JupyterLab would otherwise take the arrows to change cell, and "d d" to delete this one.
    this.root.dataset.lmSuppressShortcuts = "true";
    this.root.addEventListener("keydown", (event) => this.press(event));
    this.root.addEventListener("click", () => {
      // The rail and the tabs are drawn anew, and the focus would be lost with the clicked button.
      if (document.activeElement === document.body) this.root.focus({ preventScroll: true });
    });
  }

  dispose() {
    for (const view of [this.left, this.right, this.layouts]) view.resizes.disconnect();
  }

  get pipeline() {
    return this.pipelines[this.tab];
  }

  get step() {
    return this.pipeline.steps[this.index];
  }

  // Talking to the kernel.

  say(text, isBad = false) {
    this.status.textContent = this.status.title = text;
    this.status.classList.toggle("kp-bad", isBad);
  }

  /** The answer, or null if it is an error, which `complain` is then told of. */
  async ask(question, doing, complain = ({ error }) => this.say(error, true)) {
    this.say(`${doing}…`);
    const late = setTimeout(() => this.say(`${doing}… The kernel is busy, or has stopped.`), 8000);
    const answer = await this.sendQuestion({ pipeline: this.pipeline.id, ...question });
    clearTimeout(late);
    this.say("");
    if (answer.error) complain(answer);
    return answer.error ? null : answer;
  }

  async addTarget(target) {
    const known = this.pipelines.findIndex((each) => each.target === target && !each.suffix);
    if (known >= 0) return this.open(known);
    const pipeline = await this.ask({ ask: "target", target }, `Compiling for ${target}`);
    if (pipeline) this.open(this.pipelines.push(pipeline) - 1);
  }

  async compareVersion(index) {
    const { target } = this.pipeline;
    const pipeline = await this.ask({ ask: "version", index, target }, "Compiling that version");
    if (!pipeline) return;
    this.pipelines.push(Object.assign(pipeline, { suffix: `of ${this.versions[index]}` }));
    const same = pipeline.steps.findIndex((step) => step.name === this.step?.name);
    this.drawTabs();
    if (!pipeline.steps.length) return this.open(this.pipelines.length - 1);
    this.showBeside({ pipeline, index: same < 0 ? pipeline.steps.length - 1 : same, follows: true });
  }

  /** The pipeline as it was keeps its tab, so that the two can be compared. */
  async switchPass(step) {
    const from = this.pipeline;
    if (!from.canChange || !["optional", "skipped"].includes(step?.state)) return;
    const isOff = (each) => (each.state === "skipped") !== (each === step);
    const names = from.steps.filter(isOff).map((each) => each.name);
    const pipeline = await this.ask({ ask: "skip", names }, "Compiling");
    if (!pipeline) return this.pick(this.index);
    const suffix = names.length ? `without ${names.join(", ")}` : "with every pass";
    const tab = from.isSwitched ? this.pipelines.indexOf(from) : this.pipelines.length;
    this.pipelines[tab] = Object.assign(pipeline, { suffix, isSwitched: true });
    this.open(tab);
  }

  edit() {
    if (this.editor || this.editButton.disabled) return;
    const [pipeline, stage] = [this.pipeline.id, this.step.name];
    const close = () => {
      this.editor?.root.remove();
      this.editor = null;
      this.root.focus({ preventScroll: true });
    };
    const compile = async (text) => {
      const complain = ({ error, line }) => this.editor?.complain(error, line);
      const made = await this.ask({ ask: "edit", pipeline, stage, text }, "Compiling", complain);
      if (!made) return;
      close();
      const edited = made.steps.findIndex((step) => step.name === stage) + 1;
      const tab = this.pipelines.push(Object.assign(made, { suffix: "edited" })) - 1;
      this.open(tab, made.problem ? undefined : edited);
    };
    this.editor = new Editor(textAt(this.pipeline, this.index), compile, close);
    this.rightPane.append(this.editor.root);
    this.editor.area.focus({ preventScroll: true });
  }

  async openSource() {
    const { name, source } = this.step ?? {};
    if (!source || source.startsWith("https://")) return;
    const file = await this.ask({ ask: "source", stage: name }, "Reading the source");
    const title = source.startsWith("playground/") ? source : `The source of ${name}`;
    if (file) this.showBeside({ file, title });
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
    this.pick(this.index);
  }

  // Choosing what to show.

  /** Show a tab, staying on the same pass if it has one of that name. */
  open(tab, index) {
    const name = this.tab === undefined ? null : this.step?.name;
    this.tab = tab;
    this.drawTabs();
    const { steps, problem } = this.pipeline;
    const same = problem ? -1 : steps.findIndex((step) => step.name === name);
    const last = steps.findLastIndex((step) => step.state !== "pending");
    this.pick(index ?? (same < 0 ? last : same));
  }

  pick(index) {
    const { pipeline } = this;
    if (index === undefined || (pipeline.steps.length && !pipeline.steps[index])) return;
    this.index = index;
    if (this.beside.follows) {
      const same = this.beside.pipeline.steps.findIndex((step) => step.name === this.step?.name);
      if (same >= 0) this.beside.index = same;
    }
    this.rail.show(pipeline, index);
    this.drawPanes();
    this.assemble(pipeline, index);
  }

  showBeside(beside) {
    this.beside = beside;
    const { steps } = this.pipeline;
    if (beside.layouts && !hasLayouts(this.step)) return this.pick(steps.findIndex(hasLayouts));
    this.drawPanes();
  }

  showLine(number) {
    const index = this.right.rows.findIndex((row) => row.number === number);
    this.right.moveCursor(index);
    this.links.pin(this.right.rows[index]);
  }

  toggleDiff() {
    this.showsDiff = !this.showsDiff;
    this.drawPanes();
  }

  toggleHelp() {
    this.help.hidden = !this.help.hidden;
  }

  // Drawing.

  titleOf({ title, suffix }) {
    return suffix ? `${title} ${suffix}` : title;
  }

  drawTabs() {
    const tabs = this.pipelines.map((each, k) => {
      const title = this.titleOf(each);
      const node = button(`tab ${each.problem ? "bad" : ""}`, title, () => this.open(k), title);
      node.ariaPressed = k === this.tab;
      return node;
    });
    const items = this.targets.map((target) => [target, () => this.addTarget(target)]);
    const more = menu("more-targets", "Compile for another target", [["", [["+ Target"], ...items]]]);
    more.addEventListener("change", () => (more.selectedIndex = 0));
    this.tabs.replaceChildren(...tabs, ...(items.length ? [more] : []));
  }

  drawPanes() {
    const { pipeline, index, step } = this;
    this.isLevel = false;
    this.editButton.disabled =
      !pipeline.canChange || !["mlir", "ptx"].includes(step?.language) || !!pipeline.problem;
    this.editButton.hidden = !this.targets.length && !pipeline.canChange;
    if (!step) {
      this.about.replaceChildren(element("div", "failure", "It does not compile for this target."));
      this.right.show(plainRows(pipeline.problem.split("\n")));
      return this.drawLeft(sourceRows(pipeline));
    }
    const plain = stageRows(pipeline, index);
    const hasFailed = step.state === "failed";
    const hasPrevious = !hasFailed && pipeline.steps[index - 1]?.language === step.language;
    const marked = hasPrevious ? unified(stageRows(pipeline, index - 1), plain, step.language) : null;
    this.about.replaceChildren(...describe(step, marked, () => this.openSource()));
    if (pipeline.problem && index === pipeline.steps.length - 1 && !hasFailed) {
      this.about.append(element("div", "failure", ...prose(pipeline.problem)));
    }

    const other = this.beside.pipeline;
    let left = other ? stageRows(other, this.beside.index) : sourceRows(pipeline);
    const isComparable = other ? other.steps[this.beside.index].language === step.language : !!marked;
    let right = hasFailed ? withDiagnostic(plain, step.note) : plain;
    if (other && JSON.stringify(other.functions) !== JSON.stringify(pipeline.functions)) {
      left = left.map((row) => ({ ...row, origins: [] })); // They are lines of another text.
    }
    if (isComparable && this.showsDiff && !this.beside.layouts) {
      [left, right] = other ? sideBySide(left, right, step.language) : [left, marked];
      this.isLevel = !!other;
    }
    this.diffButton.disabled = !isComparable || !!this.beside.layouts;
    this.diffButton.ariaPressed = !this.diffButton.disabled && this.showsDiff;
    this.right.show(right);
    this.drawLeft(left);
    const interesting = [(row) => row.change === "fault", this.right.isLit, (row) => row.change];
    this.right.reveal(interesting.map((test) => right.findIndex(test)).find((k) => k >= 0) ?? -1);
    this.search.run();
    if (other) this.assemble(other, this.beside.index);
  }

  drawLeft(rows) {
    const tiles = this.beside.layouts && this.step ? tilesOf(this.right.rows) : [];
    if (this.beside.layouts && !tiles.length) return this.showBeside({});
    const { file, layouts, pipeline } = this.beside;
    this.layouts.root.hidden = !layouts;
    this.left.root.hidden = !!layouts;
    this.root.classList.toggle("kp-even", !!(file || layouts || pipeline));
    this.leftBar.replaceChildren(this.besideMenu());
    if (!layouts && this.pipeline.steps.some(hasLayouts)) {
      const title = "Which lane and register holds each element (l)";
      this.leftBar.append(button("tool", title, () => this.showBeside({ layouts: true }), "Layouts"));
    }
    if (layouts) return this.layouts.show(tiles, tiles.find((t) => /contract/.test(t.op)) ?? tiles[0]);
    // The same text keeps its place, so that stepping through the passes does not move it.
    const key = file ?? (pipeline ? {} : this.pipeline.functions);
    if (key === this.leftKey) return;
    this.leftKey = key;
    this.left.show(file ? plainRows(file.lines, "python") : rows);
    if (file) this.left.moveCursor(file.line - 1);
  }

  drawLayoutOf(row) {
    const tiles = this.step && hasLayouts(this.step) ? tilesOf(this.right.rows) : [];
    const tile = tiles.find((each) => each.row === row);
    if (!tile || row.change === "removed") return;
    if (!this.beside.layouts) this.showBeside({ layouts: true });
    const shown = this.layouts.tiles;
    this.layouts.show(shown, shown.find((each) => each.row.number === row.number));
  }

  besideMenu() {
    const { beside } = this;
    const isPlain = !Object.keys(beside).length;
    const language = LANGUAGES[this.pipeline.functions[0]?.language ?? "python"].title;
    const own = [[`${language} source`, () => this.showBeside({}), isPlain]];
    if (beside.file) own.push([beside.title, null, true]);
    if (this.pipeline.steps.some(hasLayouts)) {
      own.push(["Tile layouts", () => this.showBeside({ layouts: true }), !!beside.layouts]);
    }
    const stages = this.pipelines.map((pipeline) => {
      const title = this.titleOf(pipeline);
      const items = pipeline.steps.map(({ name }, index) => {
        const follows = () => pipeline !== this.pipeline && name === this.step?.name;
        const isChosen = beside.pipeline === pipeline && beside.index === index;
        const show = () => this.showBeside({ pipeline, index, follows: follows() });
        return [`${name} · ${title}`, show, isChosen];
      });
      return [`Compare with ${title}`, items];
    });
    const versions = this.versions.map((made, k) => [`Version of ${made}`, () => this.compareVersion(k)]);
    const groups = [["", own], ["Compare with an earlier version", versions], ...stages];
    const node = menu("beside", "Show beside the stage", groups);
    node.title = "Show the source, or compare with any stage, target or version (c)";
    node.addEventListener("change", () => this.root.focus({ preventScroll: true }));
    return node;
  }

  // Taking a stage away.

  async copy() {
    try {
      await navigator.clipboard.writeText(textAt(this.pipeline, this.index));
      this.say("Copied.");
    } catch {
      this.say("The browser does not let this page copy. Download works.", true);
    }
  }

  download() {
    if (!this.step) return;
    const href = URL.createObjectURL(new Blob([textAt(this.pipeline, this.index)]));
    const name = this.name.replaceAll("%", "");
    const download = `${name}.${this.step.name}.${LANGUAGES[this.step.language].suffix}`;
    Object.assign(document.createElement("a"), { href, download }).click();
    URL.revokeObjectURL(href);
  }

  press(event) {
    if (event.target.matches("input[type=search], textarea, select")) {
      event.stopPropagation();
      if (event.key === "Escape") this.root.focus({ preventScroll: true });
      return;
    }
    const turn = (by) => this.open((this.tab + by + this.pipelines.length) % this.pipelines.length);
    const line = (by) => {
      const index = Math.max(0, Math.min(this.right.rows.length - 1, this.right.cursor + by));
      this.right.moveCursor(index);
      this.links.pin(this.right.rows[index]);
    };
    const compare = () => {
      const previous = { pipeline: this.pipeline, index: this.rail.neighbour(-1) ?? 0 };
      this.showBeside(this.beside.pipeline || !this.step ? {} : previous);
    };
    const action = {
      ArrowDown: () => this.pick(this.rail.neighbour(1)),
      ArrowUp: () => this.pick(this.rail.neighbour(-1)),
      Home: () => this.pick(0),
      End: () => this.pick(this.pipeline.steps.length - 1),
      ArrowRight: () => turn(1),
      ArrowLeft: () => turn(-1),
      Escape: () => (this.links.pin(null), this.showBeside({})),
      j: () => line(1),
      k: () => line(-1),
      n: () => this.search.step(1),
      N: () => this.search.step(-1),
      c: compare,
      d: () => this.toggleDiff(),
      e: () => this.edit(),
      f: () => this.rail.unfoldAll(),
      l: () => this.pipeline.steps.some(hasLayouts) && this.showBeside({ layouts: true }),
      o: () => this.switchPass(this.step),
      s: () => this.openSource(),
      "/": () => this.search.input.select(),
      "?": () => this.toggleHelp(),
    }[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    event.stopPropagation();
    this.root.focus({ preventScroll: true }); // The focused button may be about to go.
    action();
  }
}
