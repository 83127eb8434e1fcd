// Tells what a Node process is to the script that started it: a runner's call, a check, a parent
// that only passes commands on, or a step.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const { attempt } = require('./report.cjs');

const LARGEST_TEST_BYTES = 4 << 20;
const IN_PACKAGE = /^(.*\/node_modules\/((?:@[^/]+\/)?[^/]+))\//;
const TOKEN = /\/\/.*|\/\*[^]*?\*\/|(\b(?:require\s*\(|from|import\s*\(?)\s*)?('(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*"|`(?:\\[^]|[^`\\])*`)/g;

// The package that holds the main module, and the command that it is known by.
function identify(main) {
  const real = attempt(() => fs.realpathSync(main), main).replaceAll('\\', '/');
  if (/\/\.yarn\/releases\/[^/]+$/.test(real)) return { package: 'yarn', program: 'yarn' };
  const [, directory, name] = IN_PACKAGE.exec(real) ?? /^(.*\/(npm|pnpm|yarn))\/bin\/[^/]+$/.exec(real) ?? [];
  if (!directory) return { package: '', program: '' };
  const manifest = attempt(() => JSON.parse(fs.readFileSync(`${directory}/package.json`, 'utf8')), {});
  const bins = typeof manifest.bin === 'string' ? { [path.basename(name)]: manifest.bin } : manifest.bin;
  const bare = (file) => file.replace(/\.[cm]?js$/, '');
  const names = Object.keys(bins ?? {}).filter((each) => bare(path.posix.join(directory, bins[each])) === bare(real));
  const typed = path.basename(main);
  return { package: name, program: names.includes(typed) ? typed : (names[0] ?? '') };
}

// Whether `word` is among the options that come before any operand.
function hasOption(words, word, valued) {
  for (let i = 0; i < words.length && words[i].startsWith('-'); i++) {
    if (words[i] === word) return true;
    if (new RegExp(`^(${valued})$`).test(words[i].replaceAll('_', '-'))) i++;
  }
  return false;
}

// The runner of a file that declares tests itself. One that calls `run(` may be a runner of its own.
function runnerOfFile(main, runners) {
  const file = attempt(() => require.resolve(main));
  if (!file || fs.statSync(file).size > LARGEST_TEST_BYTES) return undefined;
  const source = fs.readFileSync(file, 'utf8');
  const loaded = new Set();
  // A generator has such words in its strings, so comments and strings are passed over whole.
  const code = source.replace(TOKEN, (_, loader, text) => {
    if (loader) loaded.add(text.slice(1, -1));
    return '';
  });
  if (/\brun\s*\(/.test(code)) return undefined;
  const runner = runners.find(({ library }) => library && loaded.has(library));
  return runner && { runner, file };
}

function isCheck(program, words, settings) {
  // `npx eslint` is a check whether or not eslint is installed.
  if (program === 'npx' || (program === 'npm' && words[0] === 'exec')) {
    const at = words.findIndex((word) => !/^(exec|--|-y|--yes|--no|--no-install)$/.test(word));
    return at >= 0 && isCheck(words[at].replace(/(?<=.)@.*/, ''), words.slice(at + 1), settings);
  }
  const text = words.join(' ');
  if (!Object.hasOwn(settings.checks, program) || new RegExp(settings.changing).test(text)) return false;
  // Output that goes to a file is a product.
  return new RegExp(settings.checks[program], 'i').test(text) && !fs.fstatSync(1).isFile();
}

function managerRole(given, settings) {
  const [, program, ...words] = given;
  const role = isCheck(program, words, settings) && !settings.run_checks ? 'check' : 'parent';
  return { role, program, package: '', words, text: [program, ...words].join(' ') };
}

// `named` is the name of the wrapper that started this process in a program's place, if one did.
function roleOf(named, settings) {
  const [, main, ...words] = process.argv;
  if (main === path.join(__dirname, 'manager.cjs')) return managerRole(words, settings);
  const evaluates = process.execArgv.some((word) => /^(-[ep]|-pe|--eval|--print|-c|--check)(=|$)/.test(word));
  const found = named || evaluates || !main ? { package: '', program: named ?? '' } : identify(main);
  const { program } = found;
  const shown = (word) => (/^[\w@%+=:,./*-]+$/.test(word) ? word : `'${word}'`);
  const file = !evaluates && main ? [path.relative('.', main)] : process.argv.slice(1, 2);
  const start = program ? [program] : ['node', ...process.execArgv, ...file];
  const facts = { program, package: found.package, words, text: [...start, ...words].map(shown).join(' ') };

  for (const runner of settings.runners) {
    if (!Object.hasOwn(runner.programs, program)) continue;
    const needed = runner.programs[program];
    const isCall = needed.startsWith('-') ? hasOption(words, needed, settings.valued) : !needed || words[0] === needed;
    if (isCall) return { ...facts, role: 'call', runner };
  }
  if (isCheck(program, words, settings)) {
    return { ...facts, role: settings.run_checks || process.env.CLOCHE_STEP ? 'step' : 'check', inert: true };
  }
  if (settings.transparent.includes(found.package) && !new RegExp(settings.installing).test(words.join(' '))) {
    return { ...facts, role: 'parent' };
  }
  const declared = !named && !evaluates && main && !found.package && !words.length && runnerOfFile(main, settings.runners);
  if (!declared) return { ...facts, role: 'step' };
  return { ...facts, role: 'call', runner: declared.runner, program: 'node', file: declared.file };
}

// What a shell can change for its children, beside their variables.
function attributes() {
  const limits = attempt(() => fs.readFileSync('/proc/self/limits', 'utf8'));
  return `${process.umask()} ${require('node:os').getPriority()} ${limits}`;
}

module.exports = { attributes, hasOption, identify, roleOf };
//# sourceURL=/opt/cloche/roles.cjs
