// Shows an explorer's static copy until its widget is on the page, or if that is gone for good.
//
// JupyterLab would show "model not found" there. An explorer's output has a marker type, for which
// we draw both forms, and the style sheet hides the static one once the live one is on the page.

import { Panel } from "@lumino/widgets";
import styles from "./saved.css";

const MARKER = "application/vnd.kernel-playground.explorer+json";
const VIEW = "application/vnd.jupyter.widget-view+json";
const STATE = "application/vnd.jupyter.widget-state+json";

/** Whether the notebook's kernel, or else its saved state, has the widget with this id. */
async function hasWidget({ sessionContext, model }, id) {
  await sessionContext.ready;
  const kernel = sessionContext.session?.kernel;
  if (!kernel) return false;
  if (kernel.hasComm(id)) return true;
  const { content } = await kernel.requestCommInfo({ target_name: "jupyter.widget" });
  return !!(content.comms?.[id] ?? model.getMetadata("widgets")?.[STATE]?.state[id]);
}

class BothForms extends Panel {
  constructor(rendermime, context) {
    super();
    Object.assign(this, { rendermime, context });
    this.addClass("kp-output");
  }

  async renderModel(model) {
    this.saved?.dispose();
    this.saved = this.add("kp-saved", "text/html", model);
    // Untrusted HTML is sanitised by its renderer, but an untrusted widget must not run at all.
    const id = model.trusted && model.data[VIEW]?.model_id;
    if (id === this.widgetId) return; // A live explorer updates itself, and keeps any draft.
    this.widgetId = id;
    this.live?.dispose();
    if (id) this.addLive(model, id);
  }

  /** A widget's renderer that is made before the kernel is connected never finds its widget. */
  async addLive(model, id) {
    const isThere = await hasWidget(this.context, id).catch(() => false); // The kernel may die.
    if (!isThere || this.isDisposed || id !== this.widgetId) return;
    // When its view closes, the renderer erases the id in the data that it was given.
    const data = { [VIEW]: { ...model.data[VIEW] } };
    this.live = this.add("kp-live", VIEW, { trusted: true, metadata: model.metadata, data });
  }

  add(form, type, model) {
    if (!model.data[type] || !this.rendermime.getFactory(type)) return null;
    const renderer = this.rendermime.createRenderer(type);
    renderer.addClass(form);
    this.addWidget(renderer);
    renderer.renderModel(model);
    return renderer;
  }
}

export const saved = {
  requires: [],
  activate({ docRegistry }) {
    document.head.append(Object.assign(document.createElement("style"), { textContent: styles }));
    docRegistry.addWidgetExtension("Notebook", {
      createNew({ content: { rendermime }, context }) {
        const createRenderer = () => new BothForms(rendermime, context);
        rendermime.addFactory({ safe: true, mimeTypes: [MARKER], createRenderer }, -20);
      },
    });
  },
};
