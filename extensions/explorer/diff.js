// Turns two listings into the rows of a diff. renaming.js decides which lines are equal.

import { equalLines } from "./renaming.js";

const textOf = (row) => row.text;

/** A list of `{removed, added, same}`: the changed rows, then the next equal pair or else null. */
function align(before, after, language) {
  const pairs = equalLines(before.map(textOf), after.map(textOf), language);
  let [x, y] = [0, 0];
  return [...pairs, [before.length, after.length]].map(([nextX, nextY]) => {
    const removed = before.slice(x, nextX).map((row) => ({ ...row, change: "removed" }));
    const added = after.slice(y, nextY).map((row) => ({ ...row, change: "added" }));
    [x, y] = [nextX + 1, nextY + 1];
    return { removed, added, same: nextY < after.length ? [before[nextX], after[nextY]] : null };
  });
}

/**
 * A unified diff: the rows of `after`, with each removed row of `before` where it used to be.
 * A row that is not marked has the text that it had before as `was`.
 */
export function unified(before, after, language) {
  return align(before, after, language).flatMap(({ removed, added, same }) => [
    ...removed.map((row) => ({ ...row, number: "" })),
    ...added,
    ...(same ? [{ ...same[1], was: same[0].text }] : []),
  ]);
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
