// Compares two listings with jsdiff, ignoring how their values and blocks are numbered.

import { diffArrays } from "diff";

/** A line without its indentation and numbering, which change when a pass adds an op elsewhere. */
function canonical(line, language) {
  const text = line.trim();
  if (language === "ptx") return text.replace(/(%[a-z]+|\$L__BB)[\d_]+|<\d+>/g, "$1");
  if (language === "sass") return text.replace(/\b(U?[RP])\d+\b|(\.L_x_)\d+|\.reuse/g, "$1$2");
  if (language === "asm") return text.replace(/<L\d+>/g, "<L>");
  return text
    .replace(/%(?:arg)?\d+\b/g, "%")
    .replace(/(%[\w$.-]+?)_\d+\b/g, "$1")
    .replace(/\^bb\d+/g, "^bb")
    .replace(/^\d+:.*/, "label:");
}

// jsdiff's time grows with the square of the number of edits, so it gives up after MAX_EDITS. The
// listings are then compared in windows of WINDOW lines, counting those of both sides.
const MAX_EDITS = 2000;
const WINDOW = 600;

/** The pairs of indices at which `a` and `b` have the same key, or null if jsdiff gave up. */
function matchExactly(a, b) {
  const runs = diffArrays(a, b, { maxEditLength: MAX_EDITS });
  if (!runs) return null;
  const pairs = [];
  let [x, y] = [0, 0];
  for (const { count, added, removed } of runs) {
    if (!added && !removed) for (let k = 0; k < count; k++) pairs.push([x + k, y + k]);
    if (!added) x += count;
    if (!removed) y += count;
  }
  return pairs;
}

/** Like `matchExactly`, but its time grows only with the length, and it may miss some pairs. */
function matchInWindows(a, b) {
  const pairs = [];
  let [left, top] = [0, 0];
  while (left < a.length && top < b.length) {
    // Each side's share of the window is in proportion to the lines that it has left.
    const remaining = a.length - left + b.length - top;
    const width = Math.ceil((WINDOW * (a.length - left)) / remaining);
    const height = Math.ceil((WINDOW * (b.length - top)) / remaining);
    const found = matchExactly(a.slice(left, left + width), b.slice(top, top + height));
    // The second half was matched without seeing what follows, so the next window starts there.
    const kept = found.filter(([x, y]) => remaining <= WINDOW || x + y < WINDOW / 2);
    for (const [x, y] of kept) pairs.push([left + x, top + y]);
    const [x, y] = found[kept.length] ?? [width, height];
    [left, top] = [left + x, top + y];
  }
  return pairs;
}

/** The pairs `[x, y]` for which the rows `before[x]` and `after[y]` count as the same line. */
function matchRows(before, after, language) {
  const keysOf = (rows) => rows.map((row) => canonical(row.text, language));
  const [oldKeys, newKeys] = [keysOf(before), keysOf(after)];
  // A lowering rewrites most lines. Those that occur on one side only are left out here, or else
  // they would count towards MAX_EDITS.
  const indicesOfShared = (keys, others) => [...keys.keys()].filter((k) => others.has(keys[k]));
  const left = indicesOfShared(oldKeys, new Set(newKeys));
  const right = indicesOfShared(newKeys, new Set(oldKeys));
  const [a, b] = [left.map((k) => oldKeys[k]), right.map((k) => newKeys[k])];
  const pairs = (matchExactly(a, b) ?? matchInWindows(a, b)).map(([x, y]) => [left[x], right[y]]);
  return ["mlir", "llvm"].includes(language) ? withSameOperands(pairs, before, after) : pairs;
}

/** The names of the values on a line of MLIR or LLVM IR, and how many of the first it defines. */
function valuesIn({ text }) {
  const names = text.match(/%[\w$.-]+/g) ?? [];
  const head = /[{:]$/.test(text) ? /^\s*(%[^=]*=)?/ : /^\s*(%[^=]*=)/;
  const declares = /^\s*(\^|define |\w+\.func )/.test(text);
  const defined = declares ? names : text.match(head)?.[0].match(/%[\w$.-]+/g);
  return [names, defined?.length ?? 0];
}

/**
 * Drops the pairs that look alike only because their numbers were ignored. In those an operand was
 * replaced by another value, and both values exist in both listings.
 */
function withSameOperands(pairs, before, after) {
  const renamed = new Map(); // From a value's name in `before` to its name in `after`.
  const survivors = new Set(); // The names in `after` of the values that `before` has too.
  let next = 0;
  return pairs.filter(([x, y]) => {
    // Names are reused from region to region, so a removed line ends what we knew of its result.
    for (; next < x; next++) {
      const [names, defined] = valuesIn(before[next]);
      names.slice(0, defined).forEach((name) => renamed.delete(name));
    }
    next = x + 1;
    const [[old, defined], [now]] = [valuesIn(before[x]), valuesIn(after[y])];
    const swapped = (name, k) =>
      k >= defined && renamed.has(name) && renamed.get(name) !== now[k] && survivors.has(now[k]);
    const isSame = after[y].text.endsWith("{") || !old.some(swapped);
    for (let k = 0; k < defined; k++) {
      renamed.set(old[k], now[k]);
      survivors.add(now[k]);
    }
    return isSame;
  });
}

/** A list of `{removed, added, same}`: the changed rows, then the next equal pair or else null. */
function align(before, after, language) {
  const pairs = matchRows(before, after, language);
  let [x, y] = [0, 0];
  return [...pairs, [before.length, after.length]].map(([nextX, nextY]) => {
    const removed = before.slice(x, nextX).map((row) => ({ ...row, change: "removed" }));
    const added = after.slice(y, nextY).map((row) => ({ ...row, change: "added" }));
    [x, y] = [nextX + 1, nextY + 1];
    return { removed, added, same: nextY < after.length ? [before[nextX], after[nextY]] : null };
  });
}

/** A unified diff: the rows of `after`, with each removed row of `before` where it used to be. */
export function unified(before, after, language) {
  return align(before, after, language).flatMap(({ removed, added, same }) =>
    removed.map((row) => ({ ...row, number: "" })).concat(added, same ? [same[1]] : []),
  );
}

/** Two lists of the same length, padded with gaps so that equal lines are side by side. */
export function sideBySide(before, after, language) {
  const gap = { text: "", number: "", origins: [], change: "gap" };
  const sides = [[], []];
  for (const { removed, added, same } of align(before, after, language)) {
    const length = Math.max(removed.length, added.length);
    [removed, added].forEach((rows, side) => {
      for (let k = 0; k < length; k++) sides[side].push(rows[k] ?? gap);
      if (same) sides[side].push(same[side]);
    });
  }
  return sides;
}
