// Tells when a test file that ts-jest has type-checked means nothing to the files after it.
// ts-jest keeps one program for all of them. A module there reaches another only by an import or a
// reference, or by what it declares for all.
'use strict';

const path = require('node:path');
const notes = require('./notes.cjs');
const { around, whenLoaded } = require('./packages.cjs');

const COMPILER = /\/ts-jest\/dist\/(legacy\/)?compiler\/ts-compiler\.js$/;
const SAMPLE = `export {};
// @ts-ignore
describe('', () => test('', async () => expect(() => expect([{ a: 1 }]).not.toEqual(new Map())).toThrow()));
`;

// These have come into the program as test files, and have brought nothing global with them.
const apart = new Set();
// These had other modules put into the program or checked, which a later declaration can tell.
const bringers = new Set();
let turn;
// While a file's imports are loaded ahead, each of these tells whether one still compiles as it did.
let rechecks;

function declaresGlobals(ts, source) {
  if (!source || source.fileName.endsWith('.json')) return false;
  if (!ts.isExternalModule(source) || source.moduleAugmentations?.length !== 0) return true;
  // JavaScript declares a global by assigning to a property of it.
  return !!(source.symbol?.globalExports?.size || source.jsGlobalAugmentations?.size);
}

function shareReferenced(source) {
  for (const { fileName } of source?.referencedFiles ?? []) {
    // A reference may leave out the extension.
    const start = path.resolve(path.dirname(source.fileName), fileName);
    for (const file of apart) if (file.startsWith(start)) notes.shares(file);
  }
}

function compile(getOutput, text, file, ...rest) {
  if (!this._languageService || !turn) return getOutput(text, file, ...rest);
  const texts = this._fileContentCache;
  // Without these, an import of a test file or a new declaration would go unseen.
  if (!texts || !this._resolveModuleName) {
    turn.brings = true;
    turn.declarations++;
    return getOutput(text, file, ...rest);
  }
  const known = texts.size;
  if (file === turn.file && !texts.has(file)) {
    // The compiler would open the file again, which counts as a look by something else.
    texts.set(file, text);
    apart.add(file);
  }
  let output;
  if (file !== turn.file) rechecks?.push(() => getOutput(text, file, ...rest).code === output?.code);
  try {
    return (output = getOutput(text, file, ...rest));
  } finally {
    const program = this._languageService.getProgram();
    const added = [...texts.keys()].slice(known);
    const sources = added.map((name) => program.getSourceFile(name));
    sources.forEach(shareReferenced);
    turn.brings ||= [file, ...added].some((name) => name !== turn.file);
    if (sources.some((source) => declaresGlobals(this._ts, source))) {
      turn.declarations++;
      apart.delete(turn.file);
    }
  }
}

function resolve(find, ...given) {
  const found = find(...given);
  const file = found.resolvedModule?.resolvedFileName;
  if (apart.has(file)) notes.shares(file);
  return found;
}

// `own` has the modules that would be inputs of this turn's file alone.
function end(own) {
  if (turn.brings) for (const file of own) bringers.add(file);
  if (!turn.declarations) return;
  for (const file of bringers) {
    // What a set-up file declares is not the test file's doing.
    if (file === turn.file && apart.has(file)) continue;
    notes.shares(file);
    bringers.delete(file);
  }
}

// A cold run checks a file before it loads its imports. This tells whether the other order gave the same.
function agrees(loadImports, transform) {
  const before = turn.declarations;
  rechecks = [];
  try {
    loadImports();
    if (turn.declarations !== before) return false;
    transform();
    return turn.declarations === before || rechecks.every((recheck) => recheck());
  } finally {
    rechecks = undefined;
  }
}

// For the first file that is new to it, ts-jest changes its options and parses its whole program again.
function rehearse(transformer, file, options) {
  const compiler = transformer._compiler?._compilerInstance;
  const { _fileContentCache: texts, _fileVersionCache: versions } = compiler ?? {};
  if (!texts || !versions || !compiler._projectVersion) return;
  const [name, known] = [`${file}.cloche.ts`, texts.size];
  texts.set(name, SAMPLE);
  try {
    transformer.process(SAMPLE, name, options);
  } finally {
    // The sample could break `rootDir`, or bring the globals of a JSX runtime.
    for (const added of [...texts.keys()].slice(known)) {
      texts.delete(added);
      versions.delete(added);
    }
    compiler._projectVersion++;
  }
}

function follow() {
  whenLoaded(COMPILER, (exports) => {
    const { prototype } = exports.TsCompiler;
    around(prototype, '_resolveModuleName', resolve);
    around(prototype, 'getCompiledOutput', compile);
    return exports;
  });
}

module.exports = {
  agrees,
  begin: (file) => void (turn = { file, brings: false, declarations: 0 }),
  end,
  follow,
  isApart: (file) => apart.has(file),
  rehearse,
};
