// Splits a line of any stage into tokens. The explorer and JupyterLab's editors both use it.

// A grammar maps kinds of token to patterns, and the first to match wins.
const STRING = /"(?:[^"\\]|\\.)*"/;
const NUMBER = /(?<![\w.])-?(?:0[xfd][\da-fA-F]+|\d+(?:\.\d*)?(?:e[+-]?\d+)?)\b/;
const ASSEMBLY = {
  comment: /;.*|\/\/.*|# .*/,
  label: /^\S.*:$|\.?LBB\w+|<[^>]*>/,
  op: /(?<=^\s+)[a-zA-Z][\w.]*/,
  value: /%\w+|\b(?:[xyz]mm\d+|k[0-7]|[re](?:[a-d]x|[sd]i|[sbi]p)|r\d+[dwb]?|[xwvqsdRP]\d+)\b/,
  type: /\b(?:[xyz]mmword|[dq]?word|byte|ptr)\b/,
  number: NUMBER,
};
const GRAMMARS = {
  python: {
    comment: /#.*/,
    string: /"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'/,
    keyword:
      /\b(?:and|as|assert|break|class|continue|def|elif|else|for|from|if|import|in|is|lambda|not|or|pass|raise|return|while|with|None|True|False)\b/,
    type: /\b(?:b?f16|f32|f64|[iu](?:8|16|32|64)|bool_|GlobalTensor|LocalTensor|Const)\b/,
    op: /\b[A-Za-z_]\w*(?=\()/,
    number: NUMBER,
    name: /[\p{L}_][\p{L}\d_]*/u,
  },
  mlir: {
    comment: /\/\/.*/,
    op: /(?<=^\s*(?:%[^=]*= )?)(?:"[\w.]+"|(?:[a-z_]\w*\.[\w.]+|module|return)\b)/,
    string: STRING,
    value: /%[\w$.#-]+/,
    label: /[\^@][\w$.]+/,
    type: /![\w.]+|\b(?:memref|vector|index)\b|(?<=\b|x)(?:b?f|[su]?i)\d+\b/,
    keyword: /\b(?:to|step|iter_args|else|do|kernel|attributes|true|false)\b/,
    number: NUMBER,
  },
  llvm: {
    comment: /;.*/,
    string: STRING,
    value: /%[\w$.-]+/,
    label: /@[\w$.]+|^[\w.-]+:/,
    op: /(?<=^\s+(?:%\S+ = )?)(?:tail )?[a-z]\w*/,
    type: /\b(?:i\d+|half|bfloat|float|double|ptr|void|label)\b/,
    keyword: /\b(?:define|declare|attributes|to|align|addrspace|true|false|poison)\b/,
    number: NUMBER,
  },
  ptx: {
    comment: /\/\/.*/,
    string: STRING,
    value: /%[\w.]+/,
    label: /\$\w+/,
    op: /(?<=^\s+(?:@!?%\w+ )?)[a-z][\w.:]*/,
    type: /\.(?:[bfsu]\d+|pred)\b/,
    keyword: /\.[a-z_]\w*/,
    number: NUMBER,
  },
  asm: ASSEMBLY,
  sass: {
    comment: /\/\/.*/,
    label: /^\S.*:$|\.L_\w+/,
    op: /(?<=^\s+(?:@!?U?P\w+ +)?)[A-Z][\w.]*/,
    value: /\b(?:U?[RP](?:\d+|Z|T)|SR_[\w.]+|B\d+)\b/,
    number: NUMBER,
  },
};

const scanners = new Map();

/** The tokens of one line, as `{kind, start, end}`. What lies between them is plain. */
export function tokensOf(line, language) {
  if (!scanners.has(language)) {
    const groups = Object.entries(GRAMMARS[language]).map(([k, p]) => `(?<${k}>${p.source})`);
    scanners.set(language, new RegExp(groups.join("|"), "gu"));
  }
  // A dense constant can be a megabyte long, and nobody reads its far end.
  return Array.from(line.slice(0, 2000).matchAll(scanners.get(language)), (match) => ({
    kind: Object.keys(match.groups).find((name) => match.groups[name] !== undefined),
    start: match.index,
    end: match.index + match[0].length,
  }));
}
