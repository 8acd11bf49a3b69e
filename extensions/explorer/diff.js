// Compares two listings, paying no heed to how their values and blocks are numbered.

/** A line without what changes when a pass merely adds an op above it, or a region around it. */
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

// A search costs the square of its edits, so after this many it keeps its best path and starts anew.
const EDITS_PER_SEARCH = 400;

/** Myers' algorithm from `[left, top]`: the pairs of equal lines on its path, and where it ends. */
function search(a, b, [left, top]) {
  const [width, height] = [a.length - left, b.length - top];
  // rounds[d][k + d] is how far into `a` one gets with d edits, on the diagonal k = x - y.
  const rounds = [];
  const reach = (d, k) => (d < 0 ? 0 : rounds[d][k + d]);
  const inserts = (d, k) => k === -d || (k !== d && reach(d - 1, k - 1) < reach(d - 1, k + 1));
  const start = (d, k) => (inserts(d, k) ? reach(d - 1, k + 1) : reach(d - 1, k - 1) + 1);
  const path = (d, k) => {
    const [pairs, end] = [[], [left + reach(d, k), top + reach(d, k) - k]];
    for (; d >= 0; k += inserts(d, k) ? 1 : -1, d--) {
      for (let x = reach(d, k) - 1; x >= start(d, k); x--) pairs.push([left + x, top + x - k]);
    }
    return [pairs.reverse(), end];
  };
  for (let d = 0; ; d++) {
    rounds.push(new Int32Array(2 * d + 1));
    let [best, furthest] = [0, -1];
    for (let k = -d; k <= d; k += 2) {
      let x = start(d, k);
      while (x < width && x - k < height && a[left + x] === b[top + x - k]) x++;
      rounds[d][k + d] = x;
      if (x >= width && x - k >= height) return path(d, k);
      const progress = Math.min(x, width) + Math.min(x - k, height);
      if (progress > furthest) [best, furthest] = [k, progress];
    }
    if (d === EDITS_PER_SEARCH) return path(d, best);
  }
}

function commonLines(a, b) {
  let [pairs, at] = [[], [0, 0]];
  while (at[0] < a.length && at[1] < b.length) {
    const [found, end] = search(a, b, at);
    [pairs, at] = [pairs.concat(found), end];
  }
  return pairs;
}

/**
 * Drops the pairs that look alike only because their numbers were ignored: those in which a value
 * that both listings have was swapped for another that both have.
 */
function withSameOperands(pairs, before, after) {
  const [renamed, survivors] = [new Map(), new Set()];
  const split = ({ text }) => {
    const names = text.match(/%[\w$.-]+/g) ?? [];
    const head = /[{:]$/.test(text) ? /^\s*(%[^=]*=)?/ : /^\s*(%[^=]*=)/;
    const declares = /^\s*(\^|define |\w+\.func )/.test(text);
    const defined = declares ? names : text.match(head)?.[0].match(/%[\w$.-]+/g);
    return [names, defined?.length ?? 0];
  };
  let next = 0;
  return pairs.filter(([x, y]) => {
    // Names are reused from region to region, so a removed line ends what we knew of its result.
    for (; next < x; next++) {
      const [names, defined] = split(before[next]);
      names.slice(0, defined).forEach((name) => renamed.delete(name));
    }
    next = x + 1;
    const [[old, defined], [now]] = [split(before[x]), split(after[y])];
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

/** Both listings, as runs: `{removed, added, same}`, where `same` is a pair of rows or null. */
function align(before, after, language) {
  const ids = new Map();
  const idOf = (key) => ids.get(key) ?? ids.set(key, ids.size).get(key);
  const keys = [before, after].map((rows) => rows.map((r) => idOf(canonical(r.text, language))));
  // A lowering rewrites most lines. Leaving out those with no twin keeps the search short.
  const [left, right] = keys.map((own, side) => {
    const others = new Set(keys[1 - side]);
    return [...own.keys()].filter((k) => others.has(own[k]));
  });
  const common = commonLines(
    left.map((k) => keys[0][k]),
    right.map((k) => keys[1][k]),
  );
  let pairs = common.map(([x, y]) => [left[x], right[y]]);
  if (language === "mlir" || language === "llvm") pairs = withSameOperands(pairs, before, after);
  let [x, y] = [0, 0];
  return [...pairs, [before.length, after.length]].map(([nextX, nextY]) => {
    const removed = before.slice(x, nextX).map((row) => ({ ...row, change: "removed" }));
    const added = after.slice(y, nextY).map((row) => ({ ...row, change: "added" }));
    [x, y] = [nextX + 1, nextY + 1];
    return { removed, added, same: nextY < after.length ? [before[nextX], after[nextY]] : null };
  });
}

/** The rows of `after`, with those that left `before` in their places. */
export function unified(before, after, language) {
  return align(before, after, language).flatMap(({ removed, added, same }) =>
    removed.map((row) => ({ ...row, number: "" })).concat(added, same ? [same[1]] : []),
  );
}

/** Two lists of the same length, padded so that equal lines are level. */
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
