// The explorer: tabs for targets, a list of passes (the rail), and two panes of code.
// playground/notebook/explorer.py makes its document.

import { describe } from "./about.js";
import { besideMenu } from "./beside.js";
import { CodeView } from "./code_view.js";
import { sideBySide, unified } from "./diff.js";
import { button, element, menu, prose } from "./dom.js";
import { copy, download } from "./export.js";
import { Kernel } from "./kernel.js";
import { keysHelp, press } from "./keys.js";
import { LayoutView } from "./layouts.js";
import { Links } from "./links.js";
import { Rail } from "./rail.js";
import { plainRows, sourceRows, stageRows, withDiagnostic } from "./rows.js";
import { Runner } from "./runner.js";
import { Search } from "./search.js";
import { hasLayouts, tilesOf } from "./tiles.js";

export class Explorer {
  /** `channel` carries questions to the notebook's kernel. */
  constructor({ name, chosen, banner, generation, pipelines, targets, versions }, channel) {
    Object.assign(this, { name, generation, pipelines, targets, versions });
    this.kernel = new Kernel(this, channel);
    this.runner = new Runner(this.kernel, name);
    this.showsDiff = true;
    // What the left pane shows: `{}` for the Python, `{pipeline, index}` for another stage,
    // `{file}` for a pass's source, or `{layouts}`. With `follows`, a stage tracks the chosen pass.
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
        if (this.scrollsTogether) other.scroller.scrollTop = view.scroller.scrollTop;
      });
    }
    this.layouts = new LayoutView((row) => this.showLine(row.number));
    this.search = new Search(this.right);
    this.rail = new Rail(
      (index) => this.pick(index),
      (step) => this.kernel.switchPass(step),
    );
    this.build(banner);
    this.open(...chosen);
  }

  build(banner) {
    this.tabs = element("div", "tabs");
    this.help = Object.assign(keysHelp(), { hidden: true });
    this.about = element("div", "about");
    this.diffButton = button("tool", "Mark what changed (d)", () => this.toggleDiff(), "Diff");
    this.editButton = button(
      "tool",
      "Edit, and compile onward (e)",
      () => this.kernel.edit(),
      "Edit",
    );
    this.leftBar = element("div", "bar");
    this.rightBar = element(
      "div",
      "bar",
      this.search.root,
      this.diffButton,
      this.editButton,
      button("tool", "Copy this stage", () => copy(this), "Copy"),
      button("tool", "Save this stage as a file", () => download(this), "Download"),
    );
    this.leftPane = element("div", "pane left", this.leftBar, this.left.root, this.layouts.root);
    this.draft = element("div", "");
    this.rightPane = element("div", "pane right", this.rightBar, this.right.root, this.draft);
    const keys = button("tool", "Keys (?)", () => this.toggleHelp(), "Keys");
    this.root = element(
      "div",
      "explorer",
      element(
        "header",
        "header",
        element("span", "title", this.name),
        this.tabs,
        this.kernel.status,
        this.kernel.cancel,
        keys,
      ),
      this.help,
      banner && element("div", "banner", ...prose(banner)),
      this.runner.root,
      element("div", "body", this.rail.root, this.about, this.leftPane, this.rightPane),
      this.links.tip,
    );
    const lengths = this.pipelines.flatMap(({ steps }) => [
      steps.length,
      ...steps.map((step) => (step.listing?.[0].length ?? 0) + 4),
    ]);
    this.root.style.setProperty("--longest", Math.max(...lengths));
    this.root.tabIndex = 0;
    this.rail.root.addEventListener("click", () => this.keepFocus(), { capture: true });
    this.root.addEventListener("keydown", (event) => press(this, event));
  }

  /** Takes the focus from controls about to be replaced, or else keys would go to the notebook. */
  keepFocus() {
    const parts = [this.rail.root, this.tabs, this.about, this.leftBar, this.layouts.bar];
    if (parts.some((part) => part.contains(document.activeElement))) {
      this.root.focus({ preventScroll: true });
    }
  }

  dispose() {
    if (this.runner.running) this.runner.stop();
    this.kernel.giveUp();
    for (const view of [this.left, this.right, this.layouts]) view.resizes.disconnect();
  }

  get tab() {
    return this.pipelines.indexOf(this.pipeline);
  }

  get step() {
    return this.pipeline.steps[this.index];
  }

  // The tabs.

  /** The tab of a target that has no edit and no switched pass, if there is one. */
  unchangedPipeline(target, version = "") {
    const current = this.pipelines.filter((each) => each.generation === this.generation);
    return current.find(
      (each) => !each.isChanged && each.target === target && each.version === version,
    );
  }

  addTab(pipeline, replaced) {
    const at = this.pipelines.indexOf(replaced);
    this.pipelines[at < 0 ? this.pipelines.length : at] = pipeline;
    if (at >= 0 && this.beside.pipeline === replaced) this.beside = {};
    this.drawTabs();
  }

  /** Takes the code of a later launch. A tab that has the user's work in it stays. */
  follow({ generation, pipelines, versions }) {
    if (generation <= this.generation) return;
    const kept = this.pipelines.filter((each) => each.isChanged || each.drafts?.size);
    const fresh = pipelines.filter((each) => !each.isChanged);
    Object.assign(this, { generation, versions, pipelines: [...fresh, ...kept] });
    if (!kept.includes(this.beside.pipeline)) this.beside = {};
    if (kept.includes(this.pipeline)) this.openTabOf(this.pipeline, this.index);
    else this.openTabOf(this.unchangedPipeline(this.pipeline.target) ?? fresh[0]);
  }

  // Choosing what to show.

  open(tab, index) {
    this.openTabOf(this.pipelines[tab], index);
  }

  /** Show a tab, staying on the same pass if it has one of that name. */
  openTabOf(pipeline, index) {
    const from = this.pipeline;
    const { steps, problem } = pipeline;
    const same = problem ? -1 : steps.findIndex((step) => step.name === (from && this.step?.name));
    const last = steps.findLastIndex((step) => step.state !== "pending");
    this.pipeline = pipeline;
    this.index = index ?? (same < 0 ? last : same);
    if (this.beside.pipeline && from !== pipeline) this.moveComparison(from);
    this.drawTabs();
    this.runner.show(pipeline);
    this.pick(this.index);
  }

  /** After a change of tab, the left pane keeps its relation to the right one. */
  moveComparison(from) {
    const { pipeline, beside } = this;
    const other = beside.pipeline;
    if (other === pipeline) {
      if (beside.follows) this.beside = this.sameStageOf(from); // The two change sides.
      return;
    }
    // A comparison between two targets stays, and so does one within the same target.
    if (other.target !== from.target || pipeline.target === from.target) return;
    this.beside = {};
    if (other === from && this.step) {
      const { name } = other.steps[beside.index];
      const same = pipeline.steps.findIndex((step) => step.name === name);
      this.beside = { pipeline, index: same < 0 ? Math.max(0, this.index - 1) : same };
    } else if (other.version && !pipeline.version) {
      this.kernel.compareVersion(other.version);
    } else if (pipeline.isChanged && this.unchangedPipeline(pipeline.target)) {
      this.beside = this.sameStageOf(this.unchangedPipeline(pipeline.target));
    }
  }

  /** What `beside` must be to compare each chosen pass with the same one of another pipeline. */
  sameStageOf(pipeline) {
    const { steps } = pipeline;
    if (!steps.length) return {};
    const index = [
      steps.findIndex((step) => step.name === this.step?.name),
      // An edit has no stage of its own in the original, and stands for the stage before it.
      steps.findIndex((step) => step.name === this.pipeline.steps[this.index - 1]?.name),
      steps.findLastIndex((step) => step.state !== "pending"),
    ].find((k) => k >= 0);
    return { pipeline, index, follows: true };
  }

  pick(index) {
    const { pipeline } = this;
    if (index === undefined || (pipeline.steps.length && !pipeline.steps[index])) return;
    this.index = index;
    if (this.beside.follows) this.beside = this.sameStageOf(this.beside.pipeline);
    this.rail.show(pipeline, index);
    this.drawPanes();
    this.kernel.assemble(pipeline, index);
  }

  showBeside(beside) {
    this.beside = beside;
    const { steps } = this.pipeline;
    if (beside.layouts && !hasLayouts(this.step)) return this.pick(steps.findIndex(hasLayouts));
    this.drawPanes();
  }

  /** The pipeline whose layouts are on offer. Only a GPU's has any, so it may be another tab's. */
  get withLayouts() {
    return [this.pipeline, ...this.pipelines].find(({ steps }) => steps.some(hasLayouts));
  }

  showLayouts() {
    if (!this.withLayouts) return;
    if (this.withLayouts !== this.pipeline) this.open(this.pipelines.indexOf(this.withLayouts));
    this.showBeside({ layouts: true });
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

  titleOf({ title, suffix, generation }) {
    const age = generation < this.generation && "(before the last launch)";
    return [title, suffix, age].filter(Boolean).join(" ");
  }

  drawTabs() {
    this.keepFocus();
    const tabs = this.pipelines.map((each, k) => {
      const title = this.titleOf(each);
      const node = button(`tab ${each.problem ? "bad" : ""}`, title, () => this.open(k), title);
      node.ariaPressed = k === this.tab;
      return node;
    });
    const items = this.targets.map((target) => [target, () => this.kernel.addTarget(target)]);
    const more = menu("more-targets", "Compile for another target", [
      ["", [["+ Target"], ...items]],
    ]);
    more.addEventListener("change", () => (more.selectedIndex = 0));
    this.tabs.replaceChildren(...tabs, ...(items.length ? [more] : []));
  }

  drawPanes() {
    this.keepFocus();
    const { pipeline, index, step } = this;
    this.scrollsTogether = false;
    this.editButton.disabled =
      !pipeline.canChange || !["mlir", "ptx"].includes(step?.language) || !!pipeline.problem;
    this.editButton.hidden = !this.targets.length && !pipeline.canChange;
    const editor = pipeline.drafts?.get(step?.name);
    if (!editor) this.draft.replaceChildren();
    else if (!this.draft.contains(editor.root)) this.draft.replaceChildren(editor.root);
    if (!step) {
      this.about.replaceChildren(element("div", "failure", "It does not compile for this target."));
      this.right.show(plainRows(pipeline.problem.split("\n")), true);
      return this.drawLeft(sourceRows(pipeline));
    }
    const plain = stageRows(pipeline, index);
    const hasFailed = step.state === "failed";
    const hasPrevious = !hasFailed && pipeline.steps[index - 1]?.language === step.language;
    const diff = hasPrevious ? unified(stageRows(pipeline, index - 1), plain, step.language) : null;
    this.about.replaceChildren(...describe(step, diff, () => this.kernel.openSource()));
    if (pipeline.problem && index === pipeline.steps.length - 1 && !hasFailed) {
      this.about.append(element("div", "failure", ...prose(pipeline.problem)));
    }

    const other = this.beside.pipeline;
    let left = other ? stageRows(other, this.beside.index) : sourceRows(pipeline);
    const isComparable = other ? other.steps[this.beside.index].language === step.language : !!diff;
    let right = hasFailed ? withDiagnostic(plain, step.note) : plain;
    if (other && JSON.stringify(other.functions) !== JSON.stringify(pipeline.functions)) {
      left = left.map((row) => ({ ...row, origins: [] })); // Its source is not this one.
    }
    if (isComparable && this.showsDiff && !this.beside.layouts) {
      [left, right] = other ? sideBySide(left, right, step.language) : [left, diff];
      this.scrollsTogether = !!other;
    }
    this.diffButton.disabled = !isComparable || !!this.beside.layouts;
    this.diffButton.ariaPressed = !this.diffButton.disabled && this.showsDiff;
    this.right.show(right);
    this.right.reveal(this.rowToReveal(right));
    this.drawLeft(left);
    if (this.scrollsTogether) this.left.scroller.scrollTop = this.right.scroller.scrollTop;
    this.search.run();
    if (other) this.kernel.assemble(other, this.beside.index);
  }

  /** A pinned line is followed from pass to pass, but a comparison is about what differs. */
  rowToReveal(rows) {
    const { isLit } = this.right;
    const isChanged = (row) => row.change;
    const tests = [
      (row) => row.change === "fault",
      (row) => isChanged(row) && isLit(row),
      ...(this.beside.pipeline ? [isChanged, isLit] : [isLit, isChanged]),
    ];
    return tests.map((test) => rows.findIndex(test)).find((k) => k >= 0) ?? -1;
  }

  drawLeft(rows) {
    const tiles = this.beside.layouts && this.step ? tilesOf(this.right.rows, this.pipeline) : [];
    if (this.beside.layouts && !tiles.length) return this.showBeside({});
    const { file, layouts, pipeline } = this.beside;
    this.layouts.root.hidden = !layouts;
    this.left.root.hidden = !!layouts;
    this.root.classList.toggle("kp-even", !!(file || layouts || pipeline));
    this.leftBar.replaceChildren(besideMenu(this));
    if (!layouts && this.withLayouts) {
      const title = "Which lane and register holds each element (l)";
      const where = this.withLayouts === this.pipeline ? "" : ` on ${this.withLayouts.title}`;
      this.leftBar.append(button("tool", title, () => this.showLayouts(), `Layouts${where}`));
    }
    if (layouts) {
      const tile = tiles.find((each) => each.op === "vector.contract") ?? tiles[0];
      this.layouts.show(tiles, tile);
      return this.showLine(tile.row.number);
    }
    // The same text keeps its place, so that stepping through the passes does not move it.
    const key = file ?? (pipeline ? {} : this.pipeline.functions);
    if (key === this.leftKey) return;
    this.leftKey = key;
    this.left.show(file ? plainRows(file.lines, "python") : rows, !file && !pipeline);
    if (file) this.left.moveCursor(file.line - 1);
  }

  drawLayoutOf(row) {
    const tiles = this.step && hasLayouts(this.step) ? tilesOf(this.right.rows, this.pipeline) : [];
    const tile = tiles.find((each) => each.row === row);
    if (!tile || row.change === "removed") return;
    if (!this.beside.layouts) this.showBeside({ layouts: true });
    const shown = this.layouts.tiles;
    const picked = shown.find((each) => each.row.number === row.number);
    this.layouts.show(shown, picked);
    this.showLine(row.number);
  }
}
