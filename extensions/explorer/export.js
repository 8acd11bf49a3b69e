// Copies a stage to the clipboard, or downloads it as a file.

import { LANGUAGES, textAt } from "./rows.js";

export async function copy(explorer) {
  try {
    await navigator.clipboard.writeText(textAt(explorer.pipeline, explorer.index));
    explorer.kernel.say("Copied.");
  } catch {
    explorer.kernel.say("The browser does not let this page copy. Download works.", true);
  }
}

export function download(explorer) {
  if (!explorer.step) return;
  const href = URL.createObjectURL(new Blob([textAt(explorer.pipeline, explorer.index)]));
  const name = explorer.name.replaceAll("%", "");
  const download = `${name}.${explorer.step.name}.${LANGUAGES[explorer.step.language].suffix}`;
  Object.assign(document.createElement("a"), { href, download }).click();
  URL.revokeObjectURL(href);
}
