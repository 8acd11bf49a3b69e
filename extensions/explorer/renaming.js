// Decides which lines of two listings are equal, if their values may have been renamed.
//
// names.js splits each line into its *shape*, which is its text without names, and the *values*
// that those names stand for. A *renaming* pairs old values with new ones, one to one. Two lines
// are equal if they have the same shape, and the renaming pairs their values in order.
//
// That holds for any renaming, so a poor one can mark too many lines, but cannot hide a change.
// A good one is found by lining up the shapes, and letting each pair of lines vote.

import { readLines } from "./names.js";
import { commonPairs, withGapsFilled } from "./subsequence.js";

// How many steps from a line, along the values that it mentions, count as its context.
const CONTEXT_DEPTH = 3;
const HASH_PRIME = 16777619; // That of the FNV hash.

/** A function that gives equal texts the same small number, which is quicker to compare. */
function numbering() {
  const numbers = new Map();
  return (text) => numbers.get(text) ?? numbers.set(text, numbers.size).get(text);
}

/** Keys that also tell where each line's operands are made, and where its result is first used. */
function keysWithContext(lines, shapes) {
  const mentions = new Map(); // For each value, the first two lines that mention it.
  lines.forEach(({ values }, k) => {
    for (const value of values) {
      if (!mentions.has(value)) mentions.set(value, { first: k });
      else if (mentions.get(value).first !== k) mentions.get(value).second ??= k;
    }
  });
  const neighbours = lines.map(({ values }, k) =>
    values.map((value) => {
      const { first, second } = mentions.get(value);
      return first === k ? (second ?? k) : first;
    }),
  );
  let keys = shapes;
  for (let depth = 0; depth < CONTEXT_DEPTH; depth++) {
    const hash = (sum, other) => Math.imul(sum, HASH_PRIME) ^ keys[other];
    keys = keys.map((key, k) => neighbours[k].reduce(hash, key));
  }
  return keys;
}

/** Each old and new value that stand in the same place on a pair of lines, most often first. */
function candidatesFrom(pairs, before, after) {
  const known = new Map(); // For each old value, its candidate with each new one.
  const candidates = [];
  for (const [x, y] of pairs) {
    before[x].values.forEach((old, k) => {
      const now = after[y].values[k];
      if (!known.has(old)) known.set(old, new Map());
      if (!known.get(old).has(now)) {
        candidates.push({ old, now, votes: 0 });
        known.get(old).set(now, candidates.at(-1));
      }
      // In a tie, the line that makes a value counts for more than one that uses it.
      known.get(old).get(now).votes += old.definitions?.includes(before[x]) ? 1.5 : 1;
    });
  }
  return candidates.sort((a, b) => b.votes - a.votes);
}

/** A map from old values to new ones, with each candidate in turn whose values are still free. */
function oneToOne(candidates) {
  const [renaming, taken] = [new Map(), new Set()];
  for (const { old, now } of candidates) {
    if (renaming.has(old) || taken.has(now)) continue;
    renaming.set(old, now);
    taken.add(now);
  }
  return renaming;
}

/** Whether two values are made by the same ops from the same operands, under a renaming. */
function areMadeAlike({ old, now }, renaming) {
  if (!old.definitions || old.definitions.length !== now.definitions?.length) return false;
  return old.definitions.every((a, n) => {
    const b = now.definitions[n];
    const isKept = (value, k) => value.definitions?.includes(a) || renaming.get(value) === b.values[k];
    return a.shape === b.shape && a.values.every(isKept);
  });
}

/**
 * The renaming that these pairs of lines vote for. A value that is still made in the same way
 * stays itself, whatever became of its uses. Any other goes where most of its uses go, so they are
 * not marked just because the line that makes it has changed.
 */
function vote(pairs, before, after) {
  const candidates = candidatesFrom(pairs, before, after);
  const byVotes = oneToOne(candidates);
  return oneToOne([...candidates.filter((each) => areMadeAlike(each, byVotes)), ...candidates]);
}

/** The pairs of lines that are equal under a renaming. */
function equalUnder(renaming, before, after) {
  const [idOf, numberOf] = [numbering(), numbering()];
  const keyOf = (shape, values) => numberOf(`${values.map(idOf)} ${shape}`);
  const renamed = (value) => renaming.get(value) ?? value;
  return commonPairs(
    before.map(({ shape, values }) => keyOf(shape, values.map(renamed))),
    after.map(({ shape, values }) => keyOf(shape, values)),
  );
}

/** The pairs `[x, y]`, in rising order, for which the texts `old[x]` and `now[y]` are one line. */
export function equalLines(old, now, language) {
  if (language === "python") return commonPairs(old, now);
  const [before, after] = [readLines(old, language), readLines(now, language)];
  const numberOf = numbering();
  const shapes = [before, after].map((lines) => lines.map(({ shape }) => numberOf(shape)));
  const contexts = [before, after].map((lines, k) => keysWithContext(lines, shapes[k]));

  // The first try renames nothing, so that a hand edit is marked where it was typed.
  const trimmed = (lines) => lines.map((line) => line.trim());
  let best = commonPairs(trimmed(old), trimmed(now));
  // Context tells apart the lines of one shape, but can mislead where code repeats itself.
  const byShape = commonPairs(...shapes);
  const anchors = commonPairs(...contexts).filter(([x, y]) => shapes[0][x] === shapes[1][y]);
  for (const voters of [withGapsFilled(anchors, ...shapes), byShape]) {
    if (best.length >= byShape.length) break; // No renaming can do better.
    const pairs = equalUnder(vote(voters, before, after), before, after);
    if (pairs.length > best.length) best = pairs;
  }
  return best;
}
