// Tells when a test file that ts-jest has type-checked means nothing to the files after it.
// ts-jest keeps one program for all of them. A module there reaches another only by an import, or
// by what it declares for all.
'use strict';

const notes = require('./notes.cjs');
const { around, whenLoaded } = require('./packages.cjs');

const COMPILER = /\/ts-jest\/dist\/(legacy\/)?compiler\/ts-compiler\.js$/;
// It declares nothing and imports nothing, so no other module can tell that it is in the program.
const SAMPLE = `export {};
// @ts-ignore
describe('', () => test('', async () => expect(() => expect([{ a: 1 }]).not.toEqual(new Map())).toThrow()));
`;

// These have come into the program as test files, and have brought nothing global with them.
const apart = new Set();
const declaring = new Set();
let current;

function declaresGlobals(ts, source) {
  if (!source || source.fileName.endsWith('.json')) return false;
  return !ts.isExternalModule(source) || source.moduleAugmentations?.length !== 0 || !!source.symbol?.globalExports?.size;
}

function compile(getOutput, text, file, ...rest) {
  const texts = this._fileContentCache;
  if (!texts || !current) return getOutput(text, file, ...rest);
  const known = texts.size;
  if (file === current && !texts.has(file)) {
    // The compiler would open the file again, which counts as a look by something else.
    texts.set(file, text);
    apart.add(file);
  }
  try {
    return getOutput(text, file, ...rest);
  } finally {
    const program = this._languageService.getProgram();
    const isGlobal = (name) => declaresGlobals(this._ts, program.getSourceFile(name));
    if (file === current && isGlobal(file)) declaring.add(file);
    if (apart.has(current) && [...texts.keys()].slice(known).some(isGlobal)) apart.delete(current);
  }
}

function resolve(find, ...given) {
  const found = find(...given);
  const file = found.resolvedModule?.resolvedFileName;
  if (apart.has(file)) notes.shares(file);
  return found;
}

// For the first file that is new to it, ts-jest changes its options and parses its whole program again.
function rehearse(transformer, file, options) {
  const texts = transformer._compiler?._compilerInstance?._fileContentCache;
  if (!texts) return;
  const name = `${file}.cloche.ts`;
  texts.set(name, SAMPLE);
  transformer.process(SAMPLE, name, options);
}

function follow() {
  whenLoaded(COMPILER, (exports) => {
    const { prototype } = exports.TsCompiler;
    // Without this, an import of a test file would go unseen.
    if (!prototype._resolveModuleName) return exports;
    around(prototype, '_resolveModuleName', resolve);
    around(prototype, 'getCompiledOutput', compile);
    return exports;
  });
}

module.exports = {
  follow,
  rehearse,
  turn: (file) => void (current = file),
  isApart: (file) => apart.has(file),
  declares: (file) => declaring.has(file),
};
