// Finds the values in machine code, where one register holds many of them in turn.
//
// A value is a *live range*: a write to a register, the reads that it reaches, and any other
// writes that reach those reads. An instruction that updates a register in place continues one.

/** For each instruction, those that can run just before it. It is null if a target is unknown. */
function predecessorsOf(code) {
  const labels = new Map(code.map(({ label }, k) => [label, k]));
  const predecessors = code.map((_, k) => (k && !code[k - 1].stops ? [k - 1] : []));
  const returns = new Map(); // For each subroutine, the instructions that return from it.
  let subroutine;
  for (const [k, each] of code.entries()) {
    if (each.isEntry) returns.set((subroutine = each.label), []);
    if (each.returns) returns.get(subroutine)?.push(k);
  }
  for (const [k, { target }] of code.entries()) {
    if (target === undefined) continue;
    if (!labels.has(target)) return null;
    predecessors[labels.get(target)].push(k);
    predecessors[k + 1]?.push(...(returns.get(target) ?? []));
  }
  return predecessors;
}

/** The value that stands for all those that were joined with this one. */
function representative(value) {
  while (value.joined) {
    value.joined = value.joined.joined ?? value.joined;
    value = value.joined;
  }
  return value;
}

function join(a, b) {
  const [first, second] = [representative(a), representative(b)];
  if (first !== second) second.joined = first;
}

/** Joins each read of one register with the writes that reach it, by walking back from the read. */
function joinLiveRanges(mentions, predecessors) {
  const written = new Map();
  for (const write of mentions.filter((each) => each.overwrites)) {
    if (written.has(write.at)) join(written.get(write.at), write); // As in `xorl %eax, %eax`.
    written.set(write.at, write);
  }
  const liveBefore = new Array(predecessors.length);
  for (const read of mentions.filter((each) => !each.overwrites)) {
    const pending = [read.at];
    while (pending.length) {
      const at = pending.pop();
      if (liveBefore[at]) {
        join(liveBefore[at], read);
        continue;
      }
      liveBefore[at] = read;
      for (const earlier of predecessors[at]) {
        if (written.has(earlier)) join(written.get(earlier), read);
        else pending.push(earlier);
      }
    }
  }
}

/** Like the readers in names.js. `decode` is one of those in instructions.js. */
export function readMachineCode(lines, decode) {
  const code = lines.map(decode);
  const byName = new Map();
  const mentionsOn = code.map(({ operands }, at) =>
    operands.map(({ name, isLabel, overwrites }) => {
      if (!byName.has(name)) byName.set(name, []);
      byName.get(name).push({ at, isLabel, overwrites });
      return byName.get(name).at(-1);
    }),
  );
  const predecessors = predecessorsOf(code);
  for (const mentions of byName.values()) {
    // Without the flow of control, a register has to count as one value from start to end.
    if (predecessors && !mentions[0].isLabel) joinLiveRanges(mentions, predecessors);
    else for (const each of mentions) join(mentions[0], each);
  }
  return code.map(({ shape }, k) => {
    const line = { shape, values: mentionsOn[k].map(representative) };
    for (const write of mentionsOn[k].filter((each) => each.overwrites)) {
      (representative(write).definitions ??= []).push(line);
    }
    return line;
  });
}
