// The description above the code: what a step does in general, and what it changed here.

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

/** The numbers of lines that the step added and removed, or a few words if there are none. */
function outcomeOf(step, diff) {
  const number = (change) => diff?.filter((row) => row.change === change).length;
  const [added, removed] = [number("added"), number("removed")];
  if (added || removed) {
    return [element("span", "plus", `+${added}`), element("span", "minus", `−${removed}`)];
  }
  if (step.state === "skipped") return ["switched off"];
  if (!diff || step.state === "failed" || step.state === "pending") return [];
  if (!step.listing) return ["changed nothing"];
  const squeezed = (text) => text.replace(/\s/g, "");
  const isRenamed = diff.some(({ text, was }) => squeezed(text) !== squeezed(was));
  return [isRenamed ? "changed only names" : "changed only spacing"];
}

/** `diff` has the rows of the step's diff, or is null if there is nothing to compare it with. */
export function describe(step, diff, openSource) {
  const hasFailed = step.state === "failed";
  const heading = element(
    "div",
    "heading",
    element("b", "", step.name),
    element("span", "language", LANGUAGES[step.language].title),
    ...outcomeOf(step, diff),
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
