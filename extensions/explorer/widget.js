// The module that anywidget loads.

import styles from "./explorer.css";
import { element } from "./dom.js";
import { Explorer } from "./explorer.js";

function unpack(bytes) {
  const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
  return new Response(text).json();
}

/** A function that puts a question to the kernel. Every view of the model hears each answer. */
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
      const error = "This needs the kernel that made the explorer. Run the cell again.";
      // Only some front ends say whether the kernel is there. In the others the wait says so.
      if (model.widget_manager?.kernel === null) resolve({ error });
      else model.send({ ...question, number });
    });
}

async function render({ model, el }) {
  const explorer = new Explorer(await unpack(model.get("document")), asker(model));
  el.append(element("style", "", styles), explorer.root);
  requestAnimationFrame(() => explorer.rail.revealCurrent());
  return () => explorer.dispose();
}

export default { render };
