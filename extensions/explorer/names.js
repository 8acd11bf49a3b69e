// Finds the names in a listing, and the value that each one stands for.
//
// Each line becomes `{shape, values}`. A value is an object that is shared by all the mentions of
// one SSA value, register, block or alias. The lines that make it are its `definitions`, if
// those are known. What is not known to be a name stays in the shape, and so must match exactly.

import { decodeArm, decodeSass, decodeX86 } from "./instructions.js";
import { readMachineCode } from "./live_ranges.js";

const STRING = /"(?:[^"\\]|\\.)*"/.source;
const SPACING = new RegExp(`(${STRING})|\\s+`, "g");
// Where a name was. No listing has this character.
const HOLE = "\0";

/** The text with one space for each run of spaces and tabs, except inside strings. */
const tidy = (text) => text.trim().replace(SPACING, (_, string) => string ?? " ");

/** A pattern for names that passes over strings and comments, whatever they look like. */
const outsideText = (comment, name) => new RegExp(`${STRING}|${comment}.*|(${name.source})`, "g");

/** Takes out each name for which `valueOf` has a value. `kindOf` gives the part that must stay. */
function split(text, pattern, valueOf, kindOf = (name) => name[0]) {
  const values = [];
  const shape = text.replace(pattern, (whole, name) => {
    const value = name && valueOf(name);
    if (!value) return whole;
    values.push(value);
    return kindOf(name) + HOLE;
  });
  return { shape, values };
}

/** The names of one function or region. */
class Scope {
  constructor(parent) {
    this.parent = parent;
    this.values = new Map();
  }

  find(name) {
    return this.values.get(name) ?? this.parent?.find(name);
  }

  declare(name) {
    if (!this.values.has(name)) this.values.set(name, {});
    return this.values.get(name);
  }
}

const MLIR_NAME = outsideText("//", /[%^][\w$.-]+|(?<![\w$.-])[#!][A-Za-z_][\w$.]*/);
const MLIR_DEFINED = /^(?:%[^="]*=|\^.*|[#!][\w$.]+ =)/;
// The printer lists a block's predecessors in a comment, which only repeats the branches.
const MLIR_PREDECESSORS = /(?<=^\^.*:) \/\/ (?:pred:|\d+ preds:|no predecessors).*/;

function readMlir(lines) {
  // A name may be used above its definition, so all the definitions are collected first.
  let scope = new Scope();
  const scoped = lines.map((line) => {
    const text = line[0] === "^" ? line.replace(MLIR_PREDECESSORS, "") : line;
    if (text.startsWith("}")) scope = scope.parent ?? scope;
    const outer = scope;
    const head = text.match(MLIR_DEFINED)?.[0] ?? "";
    const defined = split(head, MLIR_NAME, (name) => outer.declare(name)).values;
    if (text.endsWith("{")) scope = new Scope(outer);
    return { text, outer, inner: scope, defined };
  });
  return scoped.map(({ text, outer, inner, defined }) => {
    const line = split(text, MLIR_NAME, (name) => {
      const known = outer.find(name);
      if (known || /^[#!]/.test(name)) return known;
      // It is an argument of the region that this line opens, such as a loop's counter.
      defined.push(inner.declare(name));
      return defined.at(-1);
    });
    for (const value of defined) value.definitions = [line];
    return line;
  });
}

const LLVM_NAME = outsideText(";", new RegExp(`%[\\w$.-]+|%${STRING}|[#!]\\d+`));
const LLVM_LABEL = /^([\w$.-]+):(?: ; (?:preds =|No predecessors).*)?$/;

function readLlvm(lines) {
  const module = new Scope();
  let locals = module;
  return lines.map((original) => {
    const text = original.replace(LLVM_LABEL, "%$1:");
    const isHeader = text.startsWith("define ");
    if (isHeader) locals = new Scope(module);
    const valueOf = (name) => locals.find(name) ?? (name[0] === "%" ? locals : module).declare(name);
    const line = split(text, LLVM_NAME, valueOf);
    if (isHeader) for (const value of locals.values.values()) value.definitions = [line];
    else if (/^(?:[%!]|attributes )/.test(text) && line.values.length) {
      line.values[0].definitions = [line];
    }
    if (text === "}") locals = module;
    return line;
  });
}

const PTX_NAME = outsideText("//", /(?<![\w$.])[%$A-Za-z_][\w$]*/);
const PTX_RANGE = /^\.reg .*(%[A-Za-z_]+)<(\d+)>/; // `%r<18>` declares %r0 to %r17.

/** Only what a function declares is a name. `%tid.x` and `%clock64` are the hardware's. */
function readPtxFunction(lines) {
  const scope = new Scope();
  const ranges = new Map();
  for (const text of lines) {
    const [, prefix, size] = text.match(PTX_RANGE) ?? [];
    const label = text.match(/^([\w$]+):/)?.[1];
    if (prefix) ranges.set(prefix, Number(size));
    else if (text.startsWith(".reg ")) text.match(/%[\w$]+/g)?.forEach((n) => scope.declare(n));
    else if (label) scope.declare(label);
  }
  const valueOf = (name) => {
    const [, prefix, number] = name.match(/^(%[A-Za-z_]+)(0|[1-9]\d*)$/) ?? [];
    return Number(number) < ranges.get(prefix) ? scope.declare(name) : scope.find(name);
  };
  // The prefix of a register in a range gives its type.
  const kindOf = (name) => {
    const prefix = name.replace(/\d+$/, "");
    return ranges.has(prefix) ? prefix : "";
  };
  return lines.map((text) => {
    // LLVM numbers its calls in comments. A range that is too short shows where it is overrun.
    const numbers = PTX_RANGE.test(text) ? /<\d+>/ : /(?<=\/\/ callseq )\d+/;
    return split(text.replace(numbers, HOLE), PTX_NAME, valueOf, kindOf);
  });
}

/** Cuts the lines into lists, with a new one at each line that matches `start`. */
function sections(lines, start) {
  const found = [[]];
  for (const line of lines) {
    if (start.test(line)) found.push([]);
    found.at(-1).push(line);
  }
  return found;
}

const READERS = {
  mlir: readMlir,
  llvm: readLlvm,
  ptx: (lines) => sections(lines, /^(?:\.\w+ )*\.(?:entry|func)\b/).flatMap(readPtxFunction),
  // A kernel and its subroutines share their registers.
  sass: (lines) => readMachineCode(lines, decodeSass),
  asm: (lines) => {
    const decode = lines.some((line) => line.includes("%r")) ? decodeX86 : decodeArm;
    return sections(lines, /^<(?!L\d+>).*>:$/).flatMap((each) => readMachineCode(each, decode));
  },
};

export function readLines(lines, language) {
  return READERS[language](lines.map(tidy));
}
