// Reads the tiles of a stage, and says which warp, lane and register holds each of their elements.
//
// A layout reads "registers(1:1 0:8) lanes(1:2 1:4 0:1 0:2 0:4) warps(0:16 -)". Each entry is one
// bit of that number, lowest first: `axis:step` adds `step` along `axis`, and `-` makes a copy.
// Here a bit is `[axis, step]`, or null.
//
// The layout's `registers` list a thread's elements in row order. A tensor core has an order of its
// own, so a tile that one reads or writes also has a `fragment`, which then gives the numbers.

import {
  accumulatorFragment,
  instructionOf,
  instructionShapes,
  operandFragment,
} from "./fragments.js";

const LAYOUT = /pg\.layout = "([^"]*)"/;
const METHOD = /pg\.method = "(mma\.sync|wgmma)"/;
const VECTOR = /vector<(?:\d+x)+\w+>/g;
export const LEVELS = ["warps", "lanes", "registers"];

export const hasLayouts = (step) => step.listing?.[0].some((line) => line.includes("pg.layout = "));

function parse(text) {
  const bitsOf = (level) =>
    text.match(new RegExp(`${level}\\(([^)]*)\\)`))?.[1].match(/\S+/g) ?? [];
  const entry = (bit) => (bit === "-" ? null : bit.split(":").map(Number));
  return Object.fromEntries(LEVELS.map((level) => [level, bitsOf(level).map(entry)]));
}

/** The `shape` and `itemsize` of a type such as `vector<64x32xf16>`. An `index` takes 8 bytes. */
function measure(type) {
  const itemsize = Number(type.match(/[fi](\d+)\w*>$/)?.[1] ?? 64) / 8;
  return { shape: type.match(/\d+(?=x)/g).map(Number), itemsize };
}

/** Each row of a stage that makes a tile with a layout. */
function tilesInRows(rows) {
  const opened = [];
  return rows.flatMap((row, index) => {
    // An op with regions has its attributes on its last line, and its name and type on its first.
    const [closes, opens] = [/^\s*\}/.test(row.text), row.text.endsWith("{")];
    if (opens && !closes) opened.push(index);
    const first = closes && !opens ? (opened.pop() ?? index) : index;
    const text = row.text.match(LAYOUT)?.[1];
    if (text === undefined) return [];
    const head = rows[first].text;
    const type = `${head} ${row.text}`.match(VECTOR)?.at(-1);
    if (!type) return [];
    const [, name = "", op = ""] = head.match(/^\s*(?:(%[^=]*) = )?"?([\w.]+)/) ?? [];
    return [{ name, op, ...measure(type), bits: parse(text), row: rows[first] }];
  });
}

function haveSameThreads(a, b) {
  const key = ({ shape, bits }) => JSON.stringify([shape, bits.lanes, bits.warps]);
  return key(a) === key(b);
}

/** A (side 0) or B (side 1) of a dot, as the dot's instructions find it in registers. */
function operandOf(dot, instruction, side) {
  const { shape, itemsize } = measure(dot.row.text.match(VECTOR)[side]);
  const fragment = operandFragment(instruction, side, itemsize);
  // Warps that share their rows of the result have the same part of A, and likewise for B.
  const warps = dot.bits.warps.map((bit) => (bit?.[0] === side ? bit : null));
  const bits = { warps, lanes: fragment.lanes, registers: [] };
  return { name: dot.name, op: `operand ${"AB"[side]}`, shape, itemsize, bits, fragment, row: dot.row };
}

/** The tiles in some rows of `pipeline`. A tensor core's operands follow the dot that reads them. */
export function tilesOf(rows, pipeline) {
  const tiles = tilesInRows(rows);
  const shapes = instructionShapes(pipeline);
  return tiles.flatMap((tile, index) => {
    const method = tile.row.text.match(METHOD)?.[1];
    if (!method) return [tile];
    const { itemsize } = measure(tile.row.text.match(VECTOR)[0]);
    const columns = tile.shape[1] >> tile.bits.warps.filter((bit) => bit?.[0] === 1).length;
    const instruction = instructionOf(method, columns, itemsize, shapes);
    tile.fragment = accumulatorFragment(instruction);
    // What the sums start from, and what is computed from them, stays in the same places.
    for (const other of tiles) {
      if (other.itemsize === 4 && haveSameThreads(other, tile)) other.fragment ??= tile.fragment;
    }
    if (!instruction.k) return [tile];
    const [a, b] = [0, 1].map((side) => operandOf(tile, instruction, side));
    const nameOfA = tile.row.text.match(/%[\w$.-]+/g)[1];
    const source = tiles.slice(0, index).findLast((each) => each.name === nameOfA);
    const staysInRegisters = source && haveSameThreads(source, a);
    if (staysInRegisters && !METHOD.test(source.row.text)) source.fragment = a.fragment;
    if (method === "mma.sync") return [tile, a, b];
    return staysInRegisters ? [tile, a] : [tile]; // wgmma reads the rest from shared memory.
  });
}

/** The lowest warp and lane that hold the element at `place`, its `index` there, and its register. */
export function ownerOf({ bits, fragment, itemsize }, place) {
  const number = (list) =>
    list.reduce((sum, bit, k) => sum + (bit && place[bit[0]] & bit[1] ? 2 ** k : 0), 0);
  const index = number(fragment?.elements ?? bits.registers);
  const register = fragment ? Math.floor((index * itemsize) / 4) : index;
  return { warp: number(bits.warps), lane: number(bits.lanes), index, register };
}

/** Outside a fragment, only 32-bit elements are known to take a register each. */
const unitOf = ({ fragment, itemsize }) => (fragment || itemsize === 4 ? "register" : "value");

/** A sentence on where the element at `place` is. */
export function describeElement(tile, place) {
  const { warp, lane, index, register } = ownerOf(tile, place);
  const owner = `[${place.join(", ")}] is in warp ${warp}, lane ${lane}, ${unitOf(tile)} ${register}`;
  if (!tile.fragment) return `${owner}.`;
  const { letter, instruction, shape } = tile.fragment;
  const part = { 1: `, byte ${index % 4}`, 2: index % 2 ? ", high half" : ", low half" };
  const [rows, columns] = shape.map((size, axis) => {
    const first = place[axis] - (place[axis] % size);
    return `${first}–${first + size - 1}`;
  });
  const piece = `the ${instruction} for rows ${rows} and columns ${columns}`;
  return `${owner}${part[tile.itemsize] ?? ""}. It is ${letter}${index} of ${piece}.`;
}

/** A sentence on how to read the cells of a tile. */
export function describeTile(tile) {
  const start = `Cells read lane·${unitOf(tile)}`;
  if (tile.fragment) {
    const { instruction } = tile.fragment;
    return `${start}, as the PTX ISA numbers them. Each box is the fragment of one ${instruction}.`;
  }
  const number = 2 ** tile.bits.registers.length;
  return `${start}. Each thread has ${number}, numbered as in the tile's pg.layout.`;
}
