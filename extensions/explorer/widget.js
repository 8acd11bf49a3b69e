// The module that anywidget loads.

import styles from "./explorer.css";
import { element } from "./dom.js";
import { Explorer } from "./explorer.js";

function unpack(bytes) {
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

/** A function that asks the kernel. All views hear every answer, so questions are numbered. */
function asker(model) {
  const waiting = new Map();
  model.on("msg:custom", ({ number }, [packed]) => {
    waiting.get(number)?.(unpack(packed));
    waiting.delete(number);
  });
  return (question) =>
    new Promise((resolve) => {
      const number = Math.random();
      waiting.set(number, resolve);
      model.send({ ...question, number });
    });
}

async function render({ model, el }) {
  const explorer = new Explorer(await unpack(model.get("document")), asker(model));
  el.append(element("style", "", styles), explorer.root);
  requestAnimationFrame(() => explorer.rail.revealCurrent());
  return () => explorer.dispose();
}

export default { render };
