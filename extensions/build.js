// Makes built/ from explorer/ and lab/. The result is committed, so that installing needs no Node.

import { readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";

const root = fileURLToPath(new URL(".", import.meta.url));
process.chdir(root);
const { name, version, description } = JSON.parse(readFileSync("package.json", "utf8"));
const common = {
  absWorkingDir: root,
  bundle: true,
  minify: true,
  target: "es2022",
  logLevel: "warning",
};
const banner = { js: "// Made by `make extensions` from the sources in extensions/. Do not edit." };
// The explorer travels alone, inside saved notebooks, so jsdiff's licence is in the same file.
const licence = readFileSync("node_modules/diff/LICENSE", "utf8").trim();
const footer = { js: `/*! This file includes jsdiff (the npm package "diff").\n\n${licence}\n*/` };

/** A style sheet is imported as its minified text. */
const styles = {
  name: "styles",
  setup(builder) {
    builder.onLoad({ filter: /\.css$/ }, async ({ path }) => {
      const { outputFiles } = await build({ ...common, entryPoints: [path], write: false });
      return { contents: outputFiles[0].text, loader: "text" };
    });
  },
};

/** JupyterLab's own packages are not bundled: it shares them at run time. See lab/container.js. */
const shared = {
  name: "shared",
  setup(builder) {
    builder.onResolve({ filter: /^@/ }, ({ path }) => ({ path, namespace: "shared" }));
    builder.onLoad({ filter: /./, namespace: "shared" }, ({ path }) => ({
      contents: `module.exports = require("./lab/borrowed.js").borrowed.get("${path}");`,
      resolveDir: root,
    }));
  },
};

rmSync("built", { recursive: true, force: true });
await build({
  ...common,
  banner,
  footer,
  entryPoints: ["explorer/widget.js"],
  outfile: "built/explorer.js",
  format: "esm",
  plugins: [styles],
});

const folder = `built/labextensions/${name}`;
const { metafile } = await build({
  ...common,
  banner,
  entryPoints: ["lab/container.js"],
  entryNames: "remoteEntry.[hash]", // Browsers keep it for as long as its name is the same.
  outdir: `${folder}/static`,
  format: "iife",
  metafile: true,
  plugins: [styles, shared],
});
const load = `static/${basename(Object.keys(metafile.outputs)[0])}`;
const jupyterlab = { extension: true, _build: { load, extension: "./extension" } };
const write = (file, data) =>
  writeFileSync(`${folder}/${file}`, `${JSON.stringify(data, null, 2)}\n`);
write("package.json", { name, version, description, dependencies: {}, jupyterlab });
write("install.json", { packageManager: "python", packageName: name });
