// The module that anywidget loads.

import styles from "./explorer.css";
import { Channel, unpack } from "./channel.js";
import { element } from "./dom.js";
import { Explorer } from "./explorer.js";

async function render({ model, el }) {
  const channel = new Channel(model, el);
  const read = () => unpack(model.get("document"));
  const made = read().then((contents) => new Explorer(contents, channel));
  model.on("change:document", async () => (await made).follow(await read()));
  const explorer = await made;
  el.append(element("style", "", styles), explorer.root);
  requestAnimationFrame(() => explorer.rail.revealCurrent());
  return () => explorer.dispose();
}

export default { render };
