// Stands in for pnpm or Yarn on a host that has none, where all that is asked is to run scripts or
// an installed program. Anything else is refused, since npm might do it differently.
'use strict';

const { spawnSync } = require('node:child_process');
const fs = require('node:fs');
const { constants } = require('node:os');
const path = require('node:path');
const { choose, packageAround, readPackage } = require('./members.cjs');

// These change only what is printed, or how many scripts run at once.
const HARMLESS = /^(-s|--(silent|(no-)?color|stream|parallel|sequential|aggregate-output|(reporter|workspace-concurrency|loglevel)=.*))$/;

// The first argument holds the workspace's root and the globs of its members, as JSON.
const [workspaceText, name, ...given] = process.argv.slice(2);
const workspace = JSON.parse(workspaceText);

function refuse() {
  console.error(`${name} is not installed, and npm cannot stand in for \`${name} ${given.join(' ')}\`.`);
  console.error(`Install it with \`npm install --global ${name}\`, or add it to devDependencies.`);
  return process.exit(1);
}

function parse(words) {
  const asked = { filters: [], directory: process.cwd(), verb: '', all: false, each: false, withRoot: false, bail: true, optional: false };
  for (let word; (word = words.shift()) !== undefined; ) {
    const [option, value] = word.split(/=(.*)/s);
    if (HARMLESS.test(word)) continue;
    if (word === '-r' || word === '--recursive') asked.all = true;
    else if (word === '--no-bail') asked.bail = false;
    else if (word === '--if-present') asked.optional = true;
    else if (word === '-w' || word === '--workspace-root') asked.directory = workspace.root;
    else if (/^(-F|--filter|workspace)$/.test(option)) asked.filters.push(value ?? words.shift());
    else if (/^(-C|--dir|--cwd)$/.test(option)) asked.directory = path.resolve(value ?? words.shift());
    else if (word === 'workspaces' && words[0] === 'run') asked.all = asked.each = true;
    else if (word === 'workspaces' && words[0] === 'foreach') asked.all = asked.withRoot = Boolean(words.shift());
    else if (asked.withRoot && /^(-[AWptvi]+|--(all|worktree|topological(-dev)?|verbose|interlaced))$/.test(word)) continue;
    else if (!asked.verb && /^(run|run-script|exec)$/.test(word)) asked.verb = word;
    else if (word.startsWith('-')) refuse();
    else return { ...asked, target: word, rest: words };
  }
  return refuse();
}

function commandsIn({ directory, scripts = {} }, { verb, target, rest }, isAlone) {
  const run = (script) => ({ directory, argv: ['npm', 'run', script, '--', ...rest.slice(rest[0] === '--' ? 1 : 0)] });
  // pnpm takes a regular expression for several scripts.
  const pattern = /^\/(.+)\/$/.exec(target);
  const names = Object.keys(scripts).filter((each) => (pattern ? new RegExp(pattern[1]).test(each) : each === target));
  if (verb !== 'exec' && (names.length || !isAlone)) return names.map(run);
  const bins = [path.join(directory, 'node_modules/.bin'), ...process.env.PATH.split(path.delimiter)];
  const isInstalled = bins.some((each) => each.endsWith('.bin') && fs.existsSync(path.join(each, target)));
  return isInstalled || verb === 'exec' ? [{ directory, argv: [target, ...rest], PATH: bins.join(path.delimiter) }] : [];
}

const asked = parse([...given]);
const isAlone = !asked.all && !asked.filters.length;
const packages = isAlone ? [readPackage(packageAround(asked.directory))] : (choose(workspace, asked.filters) ?? refuse());
// Yarn 2 counts the root among the workspaces, unless that would start this very script again.
if (asked.withRoot && asked.target !== process.env.npm_lifecycle_event) packages.push(readPackage(workspace.root));
if (asked.each && !packages.every((each) => commandsIn(each, asked, false).length)) refuse();
const commands = packages.flatMap((each) => commandsIn(each, asked, isAlone));
if (!commands.length && !asked.optional) refuse();
for (const { directory, argv, PATH = process.env.PATH } of commands) {
  const { status, signal } = spawnSync(argv[0], argv.slice(1), { cwd: directory, stdio: 'inherit', env: { ...process.env, PATH } });
  if (status !== 0) process.exitCode = status ?? (signal ? 128 + constants.signals[signal] : 127);
  if (status !== 0 && asked.bail) break;
}
