// The menu of what the left pane can show.

import { menu } from "./dom.js";
import { LANGUAGES } from "./rows.js";

export function besideMenu(explorer) {
  const { beside } = explorer;
  const isPlain = !Object.keys(beside).length;
  const language = LANGUAGES[explorer.pipeline.functions[0]?.language ?? "python"].title;
  const own = [[`${language} source`, () => explorer.showBeside({}), isPlain]];
  if (beside.file) own.push([beside.title, null, true]);
  if (explorer.withLayouts) {
    own.push(["Tile layouts", () => explorer.showLayouts(), !!beside.layouts]);
  }
  const stages = explorer.pipelines.map((pipeline) => {
    const title = explorer.titleOf(pipeline);
    const items = pipeline.steps.map(({ name }, index) => {
      const follows = () => pipeline !== explorer.pipeline && name === explorer.step?.name;
      const isChosen = beside.pipeline === pipeline && beside.index === index;
      const show = () => explorer.showBeside({ pipeline, index, follows: follows() });
      return [`${name} · ${title}`, show, isChosen];
    });
    return [`Compare with ${title}`, items];
  });
  const versions = explorer.versions.map((made) => [
    `Version of ${made}`,
    () => explorer.kernel.compareVersion(made),
  ]);
  const groups = [["", own], ["Compare with an earlier version", versions], ...stages];
  const node = menu("beside", "Show beside the stage", groups);
  node.title = "Show the source, or compare with any stage, target or version (c)";
  node.addEventListener("change", () => explorer.root.focus({ preventScroll: true }));
  return node;
}
