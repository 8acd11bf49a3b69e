// Highlights .mlir and .ptx files, and cells that begin with %%mlir.

import { LanguageSupport, StreamLanguage } from "@codemirror/language";
import { Compartment, EditorState, Prec } from "@codemirror/state";
import {
  EditorExtensionRegistry,
  IEditorExtensionRegistry,
  IEditorLanguageRegistry,
} from "@jupyterlab/codemirror";
import { tokensOf } from "../explorer/grammars.js";

// Our kinds of token, as the tags that JupyterLab's themes have colours for.
const TAGS = {
  comment: "comment",
  string: "string",
  number: "number",
  op: "keyword",
  value: "propertyName",
  type: "variableName.standard",
  label: "variableName.definition",
  keyword: "meta",
};

function define(name) {
  return StreamLanguage.define({
    name,
    languageData: { commentTokens: { line: "//" } },
    startState: () => ({}),
    token(stream, state) {
      if (stream.sol() && stream.match(/^\s*%%mlir.*/)) return "meta";
      if (stream.sol()) state.tokens = tokensOf(stream.string, name);
      const next = state.tokens.find((token) => token.end > stream.pos);
      const isInside = next?.start <= stream.pos;
      stream.pos = isInside ? next.end : (next?.start ?? stream.string.length);
      return isInside ? TAGS[next.kind] : null;
    },
  });
}

/** An editor's first language wins, so this one is put ahead of Python while the magic is there. */
function inMagicCells(language, text) {
  const slot = new Compartment();
  const isMagic = (start) => /^\s*%%mlir\b/.test(start);
  const contents = (start) => (isMagic(start) ? Prec.highest(language) : []);
  const follow = EditorState.transactionExtender.of(({ docChanged, startState, newDoc }) => {
    if (!docChanged) return null;
    const [before, after] = [startState.doc, newDoc].map((doc) => doc.sliceString(0, 200));
    return isMagic(before) === isMagic(after)
      ? null
      : { effects: slot.reconfigure(contents(after)) };
  });
  return [slot.of(contents(text)), follow];
}

export const languages = {
  requires: [IEditorLanguageRegistry, IEditorExtensionRegistry],
  activate(app, registry, extensions) {
    const defined = { mlir: define("mlir"), ptx: define("ptx") };
    for (const [name, language] of Object.entries(defined)) {
      const [displayName, mime] = [name.toUpperCase(), `text/x-${name}`];
      const support = new LanguageSupport(language);
      registry.addLanguage({ name: displayName, mime, extensions: [name], support });
      app.docRegistry.addFileType({
        name,
        displayName,
        extensions: [`.${name}`],
        mimeTypes: [mime],
      });
    }
    extensions.addExtension({
      name: "kernel-playground:mlir-cells",
      factory: ({ inline, model }) => {
        const extension = inline && inMagicCells(defined.mlir, model.sharedModel.getSource());
        return extension ? EditorExtensionRegistry.createImmutableExtension(extension) : null;
      },
    });
  },
};
