// Stands in for pnpm or Yarn on a host that has none, where all that is asked is to run a script
// or an installed program. Anything else is refused, since npm might do it differently.
'use strict';

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const { constants } = require('node:os');
const path = require('node:path');

const [name, ...given] = process.argv.slice(2);
const words = given.slice(given.findIndex((word) => !/^(-s|--silent)$/.test(word)));
const verb = /^(run|run-script|exec)$/.test(words[0]) ? words.shift() : '';
const [target = '', ...rest] = words;

function scripts() {
  for (let directory = process.cwd(); ; directory = path.dirname(directory)) {
    const manifest = path.join(directory, 'package.json');
    if (fs.existsSync(manifest)) return require(manifest).scripts ?? {};
    if (directory === path.dirname(directory)) return {};
  }
}

function commands() {
  const all = verb === 'exec' ? {} : scripts();
  const run = (script) => ['npm', 'run', script, '--', ...rest.slice(rest[0] === '--' ? 1 : 0)];
  if (Object.hasOwn(all, target)) return [run(target)];
  // pnpm takes a regular expression for several scripts.
  const pattern = /^\/(.+)\/$/.exec(target);
  if (pattern) return Object.keys(all).filter((script) => new RegExp(pattern[1]).test(script)).map(run);
  const bins = process.env.PATH.split(path.delimiter).filter((each) => each.endsWith('.bin'));
  const installed = target && bins.some((each) => fs.existsSync(path.join(each, target)));
  return installed || (verb === 'exec' && !target.startsWith('-')) ? [[target, ...rest]] : [];
}

const found = commands();
if (!found.length) {
  console.error(`${name} is not installed, and npm cannot stand in for \`${name} ${given.join(' ')}\`.`);
  console.error(`Install ${name} on this host, or add it to the project's devDependencies.`);
  process.exit(1);
}
for (const [program, ...argv] of found) {
  const { status, signal } = spawnSync(program, argv, { stdio: 'inherit' });
  if (status !== 0) process.exit(status ?? (signal ? 128 + constants.signals[signal] : 127));
}
