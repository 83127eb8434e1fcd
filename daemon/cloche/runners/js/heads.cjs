// A test file's head is the imports that its transformed code makes before it does anything else.
// A job that runs ahead makes the last run's, and is given up if the edited file's differ.
'use strict';

const ahead = require('./ahead.cjs');

const COMMENT = String.raw`\/\/.*|\/\*[^]*?\*\/`;
const STRING = String.raw`(?<quote>["'])(?<name>[^"'\\\n]+)\k<quote>`;
// Otherwise the expression could go on in the next line.
const END = String.raw`(?:;|(?=[ \t]*\r?\n\s*(?:const|let|var|require)\b))`;
const sticky = (...choices) => new RegExp(choices.join('|'), 'y');

// These affect nothing outside the module. The last two are TypeScript's helpers.
const INERT = sticky(
  String.raw`[\s;]+|${COMMENT}|(["'])use strict\1${END}`,
  String.raw`Object\.defineProperty\(exports, "__esModule", \{\s*value: true\s*\}\);`,
  String.raw`(?:exports\.[\w$]+ = )+(?:void 0|[\w$]+);`,
  String.raw`__vite_ssr_exportName__\("[\w$]+", \(\) => \{ try \{ return [\w$.]+ \} catch \{\} \}\);`,
  String.raw`var __\w+ = \(this && this\.__\w+\) \|\| .*\{\r?\n(?:(?: .*|\}\) : .*)\r?\n)+\}[()]*;`,
);
const DECLARED = String.raw`(?:const|let|var) (?:[\w$]+|(?<pattern>\{[\w$\s,:]*\})) = (?:\/\*#__PURE__\*\/ )?`;
const HELPER = String.raw`(?:tslib_1\.)?(?<helper>__import(?:Default|Star)|_interop_?[rR]equire_?\w+)`;
const IMPORTS = [
  sticky(String.raw`(?:${DECLARED})?require\(${STRING}\)${END}`),
  sticky(String.raw`${DECLARED}${HELPER}\(require\(${STRING}\)\);`),
  sticky(String.raw`(?:const \w+ = )?await __vite_ssr_import__\(${STRING}(?:, ?(?<details>\{.*?\}))?\);`),
];

function matchAt(pattern, code, place) {
  pattern.lastIndex = place;
  return pattern.exec(code);
}

// Each import is a list of its arguments.
function headOf(code) {
  const head = [];
  for (let place = 0; ; ) {
    const found = [INERT, ...IMPORTS].map((each) => matchAt(each, code, place)).find(Boolean);
    if (!found) return head;
    place += found[0].length;
    const { name, details, pattern, helper } = found.groups ?? {};
    if (name) head.push(details ? [name, JSON.parse(details)] : [name]);
    // This copies values, which a later import could change.
    if (pattern || /star|wildcard/i.test(helper ?? '')) return head;
  }
}

// The `require` or import function for the edited code. It gets what the head's imports gave.
function replaying(load, head, results, code) {
  const leading = headOf(code).slice(0, head.length);
  if (JSON.stringify(leading) !== JSON.stringify(head)) ahead.giveUp();
  const left = [...results];
  return new Proxy(load, { apply: (...call) => (left.length ? left.shift() : Reflect.apply(...call)) });
}

module.exports = { headOf, replaying };
