// Finds the members of a workspace that pnpm's filters name, each after those that it depends on.
'use strict';

const fs = require('node:fs');
const path = require('node:path');

const manifestOf = (directory) => path.join(directory, 'package.json');

function readPackage(directory) {
  const manifest = JSON.parse(fs.readFileSync(manifestOf(directory), 'utf8').trim());
  const { dependencies, devDependencies, optionalDependencies, peerDependencies } = manifest;
  const needs = Object.keys({ ...dependencies, ...devDependencies, ...optionalDependencies, ...peerDependencies });
  return { directory, name: manifest.name ?? '', version: manifest.version, scripts: manifest.scripts, needs };
}

function packageAround(directory) {
  const isLast = fs.existsSync(manifestOf(directory)) || directory === path.dirname(directory);
  return isLast ? directory : packageAround(path.dirname(directory));
}

const wildcard = (text) => new RegExp(`^${text.replace(/[^\w*]/g, '\\$&').replaceAll('*', '.*')}$`);

function expand(directory, names) {
  const [name, ...rest] = names;
  if (name === undefined) return fs.existsSync(manifestOf(directory)) ? [directory] : [];
  if (!fs.existsSync(directory)) return [];
  if (!name.includes('*')) return expand(path.join(directory, name), rest);
  const below = fs
    .readdirSync(directory, { withFileTypes: true })
    .filter((each) => each.isDirectory() && !/^(\.|node_modules$)/.test(each.name) && wildcard(name).test(each.name))
    .map((each) => path.join(directory, each.name));
  if (name !== '**') return below.flatMap((each) => expand(each, rest));
  return [...expand(directory, rest), ...below.flatMap((each) => expand(each, names))];
}

// Each pattern adds what it matches, and each that starts with "!" takes that away.
function select(patterns, matches, all) {
  const adding = patterns.filter((each) => !each.startsWith('!'));
  const taken = new Set(patterns.filter((each) => each.startsWith('!')).flatMap((each) => matches(each.slice(1))));
  return [...new Set(adding.length ? adding.flatMap(matches) : all)].filter((each) => !taken.has(each));
}

// Undefined where a pattern or a filter is of a kind that is not known here.
function choose({ root, members }, filters) {
  if ([...members, ...filters].some((each) => /[[{(?^]|^!?\.\.\./.test(each))) return undefined;
  const directories = select(members, (each) => expand(root, each.split('/')), []);
  const all = directories.filter((each) => each !== root).sort().map(readPackage);
  function withNeeds(packages, seen = new Set()) {
    return packages.flatMap((each) => {
      if (seen.has(each)) return [];
      seen.add(each);
      return [...withNeeds(all.filter(({ name }) => each.needs.includes(name)), seen), each];
    });
  }
  function matches(filter) {
    if (filter.endsWith('...')) return withNeeds(matches(filter.slice(0, -3)));
    if (filter.startsWith('.')) {
      const places = expand(process.cwd(), filter.split('/'));
      return all.filter(({ directory }) => places.includes(directory));
    }
    const named = all.filter(({ name }) => wildcard(filter).test(name));
    // A name may leave out its scope.
    return named.length ? named : all.filter(({ name }) => wildcard(`@*/${filter}`).test(name));
  }
  const chosen = select(filters, matches, all);
  return withNeeds(all).filter((each) => chosen.includes(each));
}

const isChosen = (name, filters) => select(filters, (each) => (wildcard(each).test(name) ? [name] : []), [name]).length > 0;

module.exports = { choose, isChosen, packageAround, readPackage };
