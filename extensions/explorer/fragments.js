// The PTX ISA's *fragments*: the part of A, B or the sums that a lane gives to one instruction.
//
// See "Matrix Fragments for mma.m16n8k16", and its like for wgmma, in the ISA. The ISA lists a
// fragment's elements as a0, a1, ..., and packs them into 32-bit registers from the low end.
//
// A fragment here has the ISA's `letter`, the `instruction`, and the `shape` of the piece of the
// tile that the instruction covers. `elements` are the bits of the ISA's index, as in tiles.js.

const WORD_BYTES = 4;
const MOST_DEPTH_BYTES = 32;
const MOST_COLUMNS = 256;
const SHAPE = /nvvm\.shape<m = (\d+), n = (\d+), k = (\d+)>|aligned\.m(\d+)n(\d+)k(\d+)/;

/** The bits that count along `axis` in steps of `first`, up to `end`. */
function along(axis, first, end) {
  return first < end ? [[axis, first], ...along(axis, 2 * first, end)] : [];
}

/** The shapes `{m, n, k}` of the tensor core instructions that a pipeline made. */
export function instructionShapes({ steps }) {
  const hasShape = (line) => SHAPE.test(line);
  const lines = steps.find((step) => step.listing?.[0].some(hasShape))?.listing[0] ?? [];
  return lines.filter(hasShape).map((line) => {
    const [m, n, k] = line.match(SHAPE).slice(1).filter(Boolean).map(Number);
    return { m, n, k };
  });
}

/**
 * The instruction of a dot: the largest of `shapes` that fits it. `columns` are those of one warp.
 * If the compile stopped before it made any, `k` is not known.
 */
export function instructionOf(method, columns, itemsize, shapes) {
  const m = method === "wgmma" ? 64 : 16;
  const largest = (size, most) => {
    const fitting = shapes.filter((shape) => shape.m === m && shape[size] <= most);
    return fitting.map((shape) => shape[size]).sort((a, b) => b - a)[0];
  };
  const widest = method === "wgmma" ? Math.min(columns, MOST_COLUMNS) : 8;
  const [n, k] = [largest("n", widest) ?? widest, largest("k", MOST_DEPTH_BYTES / itemsize)];
  return { method, m, n, k, name: k ? `${method}.m${m}n${n}k${k}` : method };
}

/** A lane has two neighbours in row g, then those in row g + 8, and so on for each 8 columns. */
export function accumulatorFragment({ method, m, n, name }) {
  const elements = [[1, 1], [0, 8], ...along(1, 8, n)];
  return { letter: method === "wgmma" ? "d" : "c", instruction: name, shape: [m, n], elements };
}

/**
 * The fragment of A (side 0) or B (side 1), and its `lanes`. Four lanes hold 16 bytes along K, a
 * word each. A lane's second word of A is 8 rows down, and its other words are 16 bytes further on.
 */
export function operandFragment({ m, n, k, name }, side, itemsize) {
  const [perWord, outer, alongK] = [WORD_BYTES / itemsize, side, 1 - side];
  const [packed, deeper] = [along(alongK, 1, perWord), along(alongK, 4 * perWord, k)];
  return {
    letter: side ? "b" : "a",
    instruction: name,
    shape: side ? [k, n] : [m, k],
    elements: side ? [...packed, ...deeper] : [...packed, [0, 8], ...deeper],
    lanes: [...along(alongK, perWord, 4 * perWord), ...along(outer, 1, 8)],
  };
}
