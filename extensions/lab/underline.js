// Underlines the code that an error quotes, in whichever cell has it.
//
// The error's own text says where: "(cell line 4):", then the line, then carets under the fault.
// playground/errors.py writes it.

import { StateEffect, StateField } from "@codemirror/state";
import { Decoration, EditorView } from "@codemirror/view";
import { EditorExtensionRegistry, IEditorExtensionRegistry } from "@jupyterlab/codemirror";
import { NotebookActions } from "@jupyterlab/notebook";

const QUOTE = /\(cell line (\d+)\).*:\n {4}(.*)\n {4}( *)(\^+)/g;
const setMarks = StateEffect.define();

const marks = StateField.define({
  create: () => Decoration.none,
  update(old, { docChanged, effects }) {
    return (
      effects.findLast((each) => each.is(setMarks))?.value ?? (docChanged ? Decoration.none : old)
    );
  },
  provide: (field) => EditorView.decorations.from(field),
});

const look = EditorView.baseTheme({
  ".kp-underline": {
    textDecoration: "underline wavy var(--jp-error-color1) 1.5px",
    textDecorationSkipInk: "none",
    textUnderlineOffset: "3px",
  },
});

function quotesIn(cell) {
  const errors = cell.model.outputs?.toJSON().filter((each) => each.output_type === "error") ?? [];
  return errors.flatMap(({ traceback }) => {
    const text = traceback.join("\n").replace(/\x1b\[[\d;]*m/g, "");
    const title = [text.split("\n")[0], text.match(/^Fix: .*/m)?.[0] ?? ""].join("\n").trim();
    return Array.from(text.matchAll(QUOTE), ([, line, code, before, carets]) => {
      // Python counts characters, and the editor counts UTF-16 units.
      const units = (length) => [...code].slice(0, length).join("").length;
      const [start, end] = [units(before.length), units(before.length + carets.length)];
      return { line: Number(line), code, start, end, title };
    });
  });
}

/** The number of the cell's line that has the quote, or 0. */
function lineIn(cell, { line, code }) {
  const lines = cell.model.sharedModel.getSource().split("\n");
  // IPython does not count the blank lines at the top of an ordinary cell.
  const blank = lines.findIndex((text) => text.trim());
  return [line, line + blank].find((number) => lines[number - 1]?.trim() === code) ?? 0;
}

async function mark(cell, quotes) {
  await cell.ready; // A cell that has never been in view has no editor yet.
  const view = cell.editor?.editor;
  const ranges = quotes
    .filter((quote) => view && lineIn(cell, quote) && quote.start < quote.end)
    .map((quote) => {
      const { start, end, title } = quote;
      const { from, text } = view.state.doc.line(lineIn(cell, quote));
      const indent = from + text.length - text.trimStart().length;
      const style = Decoration.mark({ class: "kp-underline", attributes: { title } });
      return style.range(indent + start, indent + end);
    });
  view?.dispatch({ effects: setMarks.of(Decoration.set(ranges, true)) });
}

export const underline = {
  requires: [IEditorExtensionRegistry],
  activate(app, extensions) {
    extensions.addExtension({
      name: "kernel-playground:underline",
      factory: () => EditorExtensionRegistry.createImmutableExtension([marks, look]),
    });
    const markedBy = new WeakMap(); // The cells that were marked for each cell's error.
    NotebookActions.executed.connect((_, { notebook, cell }) => {
      for (const old of markedBy.get(cell) ?? []) if (!old.isDisposed) mark(old, []);
      // A kernel is often defined above the cell that launches it.
      const cells = notebook.widgets.filter((each) => each.model.type === "code");
      const nearestFirst = [...cells.slice(0, cells.indexOf(cell) + 1).reverse(), ...cells];
      const found = new Map();
      for (const quote of quotesIn(cell)) {
        const home = nearestFirst.find((each) => lineIn(each, quote));
        if (home) found.set(home, [...(found.get(home) ?? []), quote]);
      }
      markedBy.set(cell, [...found.keys()]);
      found.forEach((quotes, home) => mark(home, quotes));
    });
  },
};
