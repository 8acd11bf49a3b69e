// The words above the code: what a step does, and what it did here.

import { button, element, prose } from "./dom.js";
import { resourcesPanel } from "./resources.js";
import { LANGUAGES } from "./rows.js";

function sourceLink(source, open) {
  if (source.startsWith("https://")) {
    const link = element("a", "link", "MLIR's manual");
    return Object.assign(link, { href: source, target: "_blank", rel: "noopener" });
  }
  const isOurs = source.startsWith("playground/");
  const text = isOurs ? source.split("/").at(-1) : "your source";
  return button("link", isOurs ? source : "", open, text);
}

/** `marked` are the rows of the step's diff, if it has one. */
export function describe(step, marked, openSource) {
  const number = (change) => marked?.filter((row) => row.change === change).length;
  const [added, removed] = [number("added"), number("removed")];
  const quiet = { skipped: "switched off", failed: "", pending: "" }[step.state];
  const outcome =
    added + removed
      ? [element("span", "plus", `+${added}`), element("span", "minus", `−${removed}`)]
      : [quiet ?? (marked && (step.listing ? "changed only names" : "changed nothing"))];
  const hasFailed = step.state === "failed";
  const heading = element(
    "div",
    "heading",
    element("b", "", step.name),
    element("span", "language", LANGUAGES[step.language].title),
    ...outcome,
    !hasFailed && step.note && element("span", "note", step.note),
    step.source && sourceLink(step.source, openSource),
  );
  return [
    heading,
    element("div", "prose", ...prose(step.about)),
    hasFailed && element("div", "failure", ...prose(step.note)),
    step.resources && resourcesPanel(step.resources),
  ].filter(Boolean);
}
