// Shows an explorer's static copy when its widget is gone, as it is in a notebook just opened.
//
// JupyterLab would show "model not found" there. An explorer's output has a marker type, for which
// we draw both forms, and the style sheet hides the static one once the live one is on the page.

import { Panel } from "@lumino/widgets";
import styles from "./saved.css";

const MARKER = "application/vnd.kernel-playground.explorer+json";
const FORMS = { "kp-live": "application/vnd.jupyter.widget-view+json", "kp-saved": "text/html" };

class BothForms extends Panel {
  constructor(rendermime) {
    super();
    this.rendermime = rendermime;
    this.addClass("kp-output");
  }

  async renderModel(model) {
    for (const old of [...this.widgets]) old.dispose();
    for (const [form, type] of Object.entries(FORMS)) {
      // Untrusted HTML is sanitised by its renderer, but an untrusted widget must not run at all.
      const isAllowed = model.trusted || type === "text/html";
      if (!isAllowed || !model.data[type] || !this.rendermime.getFactory(type)) continue;
      const renderer = this.rendermime.createRenderer(type);
      renderer.addClass(form);
      this.addWidget(renderer);
      renderer.renderModel(model);
    }
  }
}

export const saved = {
  requires: [],
  activate({ docRegistry }) {
    document.head.append(Object.assign(document.createElement("style"), { textContent: styles }));
    docRegistry.addWidgetExtension("Notebook", {
      createNew({ content: { rendermime } }) {
        const createRenderer = () => new BothForms(rendermime);
        rendermime.addFactory({ safe: true, mimeTypes: [MARKER], createRenderer }, -20);
      },
    });
  },
};
