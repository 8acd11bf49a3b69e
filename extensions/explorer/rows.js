// Turns the document's pipelines into rows for a CodeView.

// The origin that marks the op on which a pass failed. See playground/ir/failures.py.
const FAULT = "pg.failed:1";

export const LANGUAGES = {
  python: { title: "Python", suffix: "py" },
  mlir: { title: "MLIR", suffix: "mlir" },
  llvm: { title: "LLVM IR", suffix: "ll" },
  ptx: { title: "PTX", suffix: "ptx" },
  sass: { title: "SASS", suffix: "sass" },
  asm: { title: "Assembly", suffix: "s" },
};

/** A step that changed nothing has no listing, and shows the one before. */
function listingAt(pipeline, index) {
  return pipeline.steps.findLast((step, k) => k <= index && step.listing)?.listing ?? [[], []];
}

export function textAt(pipeline, index) {
  return `${listingAt(pipeline, index)[0].join("\n")}\n`;
}

export function sourceRows({ functions }) {
  return functions.flatMap(({ label, firstLine, lines, language, types }, k) => {
    const rows = lines.map((text, offset) => {
      const number = firstLine + offset;
      return { text, number, origins: [`${label}:${number}`], language, types, isSource: true };
    });
    return k ? [{ text: "", number: "", origins: [] }].concat(rows) : rows;
  });
}

export function stageRows(pipeline, index) {
  const { language } = pipeline.steps[index];
  if (language === "python") return sourceRows(pipeline);
  const [lines, origins] = listingAt(pipeline, index);
  const { summaries } = pipeline;
  return lines.map((text, k) => {
    const places = origins[k] ? origins[k].split(" ") : [];
    return { text, number: k + 1, origins: places, language, summaries };
  });
}

/** The rows, with the message under the op at fault, if one is marked. */
export function withDiagnostic(rows, message) {
  const at = rows.findIndex((row) => row.origins.includes(FAULT));
  if (at < 0) return rows;
  const indent = rows[at].text.match(/^\s*/)[0];
  const lines = message.match(/\S.{0,54}(?=\s|$)|\S+/g) ?? [];
  const notes = lines.map((line, k) => ({
    text: `${indent}${k ? " " : "↑"} ${line}`,
    number: "",
    origins: [],
    change: "diagnostic",
  }));
  return rows.toSpliced(at, 1, { ...rows[at], change: "fault" }, ...notes);
}

export function plainRows(lines, language) {
  return lines.map((text, k) => ({ text, number: language ? k + 1 : "", origins: [], language }));
}

/** What to say of a token under the pointer: an op's summary, or a variable's type. */
export function explain(row, token) {
  const word = token.textContent.replaceAll('"', "");
  if (row.language === "mlir")
    return Object.hasOwn(row.summaries ?? {}, word) && row.summaries[word];
  if (token.previousSibling?.textContent.endsWith(".")) return null;
  // The variable has the type that it was last given, at this line or above it.
  const given = row.types?.filter(([, name]) => name === word).sort((a, b) => a[0] - b[0]) ?? [];
  return (given.findLast(([line]) => line <= row.number) ?? given[0])?.[2];
}
