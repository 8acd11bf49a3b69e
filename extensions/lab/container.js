// The entry point of a prebuilt extension: a module-federation container.
//
// JupyterLab calls `init` with the packages that it shares, then `get` for our plugins. We share
// nothing and bundle no package, so these two functions can replace the usual webpack build.

import { borrowed } from "./borrowed.js";

const PACKAGES = [
  "@codemirror/language",
  "@codemirror/state",
  "@codemirror/view",
  "@jupyterlab/apputils",
  "@jupyterlab/codemirror",
  "@jupyterlab/launcher",
  "@jupyterlab/notebook",
  "@lumino/widgets",
];

let scope;

async function borrow(name) {
  const versions = Object.values(scope[name] ?? {});
  const offer = versions.find((each) => each.loaded) ?? versions[0];
  if (offer) borrowed.set(name, (await offer.get())());
  else borrowed.set(name, {}); // Jupyter Notebook has no Launcher, for one.
}

window._JUPYTERLAB ??= {};
window._JUPYTERLAB["kernel-playground"] = {
  init(shared) {
    scope = shared;
  },
  async get() {
    await Promise.all(PACKAGES.map(borrow));
    const { plugins } = await import("./plugins.js");
    return () => ({ __esModule: true, default: plugins });
  },
};
