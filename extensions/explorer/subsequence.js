// Finds a longest common subsequence of two lists of keys, with jsdiff.

import { diffArrays } from "diff";

// jsdiff's time grows with the square of the number of edits, so it gives up after MAX_EDITS. The
// listings are then compared in windows of WINDOW lines, counting those of both sides.
const MAX_EDITS = 1000;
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

/** Pairs `[x, y]`, in rising order, for which `before[x] === after[y]`. */
export function commonPairs(before, after) {
  // A lowering rewrites most lines. Those that occur on one side only are left out here, or else
  // they would count towards MAX_EDITS.
  const indicesOfShared = (keys, others) => [...keys.keys()].filter((k) => others.has(keys[k]));
  const left = indicesOfShared(before, new Set(after));
  const right = indicesOfShared(after, new Set(before));
  const [a, b] = [left.map((k) => before[k]), right.map((k) => after[k])];
  return (matchExactly(a, b) ?? matchInWindows(a, b)).map(([x, y]) => [left[x], right[y]]);
}

/** Adds to `pairs` those that `commonPairs` finds in each gap between them. */
export function withGapsFilled(pairs, before, after) {
  const filled = [];
  let [left, top] = [0, 0];
  for (const [right, bottom] of [...pairs, [before.length, after.length]]) {
    if (left < right && top < bottom) {
      const found = commonPairs(before.slice(left, right), after.slice(top, bottom));
      for (const [x, y] of found) filled.push([left + x, top + y]);
    }
    if (right < before.length) filled.push([right, bottom]);
    [left, top] = [right + 1, bottom + 1];
  }
  return filled;
}
