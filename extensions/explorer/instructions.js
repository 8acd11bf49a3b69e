// What a line of SASS, x86 or Arm does with registers and labels, as far as the diff must know.
//
// A decoder returns an object with these fields:
//   shape     The text, without the numbers of its registers and labels.
//   operands  Those registers and labels, and the registers that are used without being named. Each
//             has a `name`, and `overwrites` if the register's old value is lost.
//   label     The label that the line defines, with `isEntry` if that starts a subroutine.
//   target    The label that it may jump to, or "?" if that is not known.
//   stops     Whether it never goes on to the next line, with `returns` if it ends a subroutine.
//
// An instruction that is not listed here counts as reading all its registers. That can only make
// the diff mark more lines.

const reads = (names) => names.map((name) => ({ name }));
const writes = (names) => names.map((name) => ({ name, overwrites: true }));
const numbered = (prefix, first, count) =>
  Array.from({ length: count }, (_, k) => `${prefix}${first + k}`);

// SASS.

const SASS_WRITES =
  /^U?(?:MOV|IMAD|IADD3|VIADD|LEA|P?LOP3|SHFL?|F?SEL|PRMT|IABS|V?[IF]MNMX|[IFD]SETP|[FDH](?:ADD|MUL|FMA)2?|FCHK|MUFU|LD[CGLS]?|LDSM|C?S2U?R|R2UR|[IF]2[IF]P?|[HI]MMA|BSSY|POPC|FLO)(?:\.|$)/;
const SASS_NAME = /(?<![\w$.])(U?[RP]|B)(\d+)\b|\.L_\w+/g;

/** How many consecutive registers an operand stands for. `place` counts from the result. */
function sassWidth(opcode, operand, place, isLast) {
  if (operand.includes("[")) return /\.E\b/.test(opcode) && !/^LDGSTS/.test(opcode) ? 2 : 1;
  const columns = opcode.match(/GMMA\.64x(\d+)/)?.[1];
  if (columns) return place === 1 ? 4 : columns / 2;
  if (/^[HI]MMA\.1688\.F32$/.test(opcode)) return [4, 2, 1, 4][place];
  if (/^[HID]MMA/.test(opcode)) return place === 2 ? 2 : 4;
  if (/^(?:LD|ST)SM/.test(opcode)) return Number(opcode.match(/\.([24])$/)?.[1] ?? 1);
  if (/\.128\b/.test(opcode)) return 4;
  if (/\.WIDE/.test(opcode)) return place === 0 || isLast ? 2 : 1;
  if (/^U?(?:SHF|MUFU)/.test(opcode)) return 1; // These name each half of a 64-bit number.
  return /\.[FSU]?64\b|^(?:D[A-Z]+|RET|CS2R$)/.test(opcode) ? 2 : 1;
}

export function decodeSass(text) {
  const [, guard = "", opcode, rest] = text.match(/^(@\S+ )?(\S*)(.*)/);
  const label = text.match(/^(\S+):$/)?.[1];
  const parts = label ? [text] : [guard, ...rest.split(",")];
  // A second result is a predicate, such as a carry, or it follows one.
  const hasTwo = /^ U?P/.test(parts[2]) || (/^ U?P/.test(parts[1]) && /^U?(LOP3|SHFL)/.test(opcode));
  // The opcode of a conversion does not say plainly whether its result is the 64-bit side.
  const isKnown = SASS_WRITES.test(opcode) && !/^[IF]2[IF].*64/.test(opcode);
  const results = guard || !isKnown ? 0 : hasTwo ? 2 : 1;
  const last = parts.findLastIndex((part) => !/^ !?U?P/.test(part));
  const operands = [];
  const shapes = parts.map((part, k) =>
    part.replace(SASS_NAME, (name, kind, number, at) => {
      if (!kind) {
        operands.push({ name, isLabel: true });
        return ".L";
      }
      let width = kind.endsWith("R") ? sassWidth(opcode, part, k - 1, k === last) : 1;
      if (part.startsWith(".64", at + name.length) || part.endsWith("desc[", at)) width = 2;
      if (part.endsWith("gdesc[", at)) width = 4;
      const names = numbered(kind, Number(number), width);
      operands.push(...(k >= 1 && k <= results ? writes(names) : reads(names)));
      return `${kind}#`;
    }),
  );
  if (/\bPR\b/.test(rest)) operands.push(...reads(numbered("P", 0, 7)));
  const jumps = /^(?:BRA|BRX|JMP|JMX|CALL)/.test(opcode);
  return {
    shape: label ? shapes[0] : `${opcode} ${shapes}`,
    operands,
    label,
    isEntry: label && !label.startsWith(".L_"),
    target: jumps ? (rest.match(/`\((.*)\)/)?.[1] ?? "?") : undefined,
    stops: !guard && parts.length === 2 && /^(?:BRA|EXIT|RET\..*|CALL\.REL.*)$/.test(opcode),
    returns: opcode.startsWith("RET"),
  };
}

// The assembly of a CPU, as llvm-objdump prints it.

/** `registerOf` gives a register's name whatever its width, and what says its width and kind. */
function decodeAssembly(text, pattern, registerOf, isResult) {
  const operands = [];
  const shape = text.replace(pattern, (name, at) => {
    if (name.startsWith("<")) {
      operands.push({ name, isLabel: true });
      return "<L>";
    }
    const [register, kind] = registerOf(name);
    operands.push({ name: register, overwrites: isResult(at, name) });
    return `${kind}#`;
  });
  return { shape, operands, label: text.match(/^(<.*>):$/)?.[1] };
}

const targetOf = (text) => text.match(/<L\d+>/)?.[0] ?? "?";
const isHeader = (text) => /^<(?!L\d+>).*>:$/.test(text);

// x86, in AT&T's syntax, where the result comes last. Each row is one register, from 64 bits down.
const X86_ROWS = [
  ..."abcd".split("").map((x) => [`r${x}x`, `e${x}x`, `${x}x`, `${x}l`, `${x}h`]),
  ...["si", "di", "bp"].map((x) => [`r${x}`, `e${x}`, x, `${x}l`]),
  ...numbered("r", 8, 8).map((x) => [x, `${x}d`, `${x}w`, `${x}b`]),
];
const X86_INTEGERS = new Map(
  X86_ROWS.flatMap((row) => row.map((name, k) => [`%${name}`, [row[0], `%${"qlwbh"[k]}`]])),
);
const X86_NAME = new RegExp(
  `<L\\d+>|(?:%[xyz]mm\\d+|%k\\d|${[...X86_INTEGERS.keys()].join("|")})\\b`,
  "g",
);
const X86_WRITES =
  /^(?:mov(?:abs|[sz][bwl])?[lq]|mov[au]p[sd]|movdq[au]|lea[lq]|popq|k(?!or?test|test)\w+|v(?!fn?m|u?comi|p?test|perm[it]2|pternlog|p?dp|p?gather|psh[lr]dv|pmadd52|fixup)\w+) /;
const X86_ARGUMENTS = ["rdi", "rsi", "rdx", "rcx", "r8", "r9", ...numbered("mm", 0, 8)];
const X86_IMPLIED = [
  [/^(?:i?div[bwlq] |mulx?[bwlq] |imul[bwlq] [^,]*(?:\(.*\))?$|cqto|cltd)/, ["rax", "rdx"]],
  [/^(?:cltq|cwtl|cbtw|cmpxchg)/, ["rax"]],
  [/^(?:rep|stos|movs[bwlq] )/, ["rax", "rcx", "rsi", "rdi"]],
  [/^call/, ["rax", ...X86_ARGUMENTS]],
  [/^ret/, ["rax", "mm0"]],
];

function x86Register(name) {
  if (name.includes("mm")) return [name.slice(2), name.slice(0, 4)];
  return X86_INTEGERS.get(name) ?? [name, "%k"];
}

export function decodeX86(line) {
  const text = line.replace(/ # .*/, ""); // The disassembler's comments only repeat the operands.
  const isCleared = /^v?p?xor\w* (%(?:[er]\w+|.mm\d+))(?:, \1)+$/.test(text);
  const isResult = (at, name) =>
    isCleared || (at + name.length === text.length && X86_WRITES.test(text));
  const decoded = decodeAssembly(text, X86_NAME, x86Register, isResult);
  const implied = X86_IMPLIED.find(([pattern]) => pattern.test(text))?.[1] ?? [];
  decoded.operands.push(...(isHeader(text) ? writes(X86_ARGUMENTS) : reads(implied)));
  const target = /^j[a-z]+ /.test(text) ? targetOf(text) : undefined;
  return { ...decoded, target, stops: /^(?:jmp|ret|ud2)/.test(text) };
}

// 64-bit Arm, where the result comes first.
const ARM_NAME = /<L\d+>|(?<=[ [{])[xwvqdshbzp]\d+\b/g;
const ARM_WRITES =
  /^(?:mov[zni]?|mvn|ldu?r\w*|ldp|adds?|adrp?|subs?|mul|madd|msub|ands?|eor|ls[lr]|asr|neg|cs\w+|dup|[su](?:div|xt[bhw]|bfx|cvtf)|f(?:mov|add|sub|mul|div|neg|abs|sqrt|madd|cvt|cvtz[su])) (?=[^z][\w.]+,)/;
const ARM_ARGUMENTS = [...numbered("x", 0, 8), ...numbered("v", 0, 8)];

function armRegister(name) {
  const file = "xw".includes(name[0]) ? "x" : name[0] === "p" ? "p" : "v";
  return [file + name.slice(1), name[0]];
}

export function decodeArm(line) {
  const text = line.replace(/ (?:\/\/|;).*/, "");
  const isResult = (at) => at === text.match(ARM_WRITES)?.[0].length;
  const decoded = decodeAssembly(text, ARM_NAME, armRegister, isResult);
  if (isHeader(text)) decoded.operands.push(...writes(ARM_ARGUMENTS));
  if (/^blr? /.test(text)) decoded.operands.push(...reads(ARM_ARGUMENTS));
  if (/^ret\b/.test(text)) decoded.operands.push(...reads(["x0", "v0"]));
  const target = /^(?:br?|b\.\w+|[ct]bn?z) /.test(text) ? targetOf(text) : undefined;
  return { ...decoded, target, stops: /^(?:br? |ret\b)/.test(text) };
}
