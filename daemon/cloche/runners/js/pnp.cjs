// Yarn's Plug'n'Play. The daemon puts its hook in NODE_OPTIONS, and each workspace's programs in
// the dependencies, where worlds/yarn.py lays them out.
'use strict';

const fs = require('node:fs');
const Module = require('node:module');
const path = require('node:path');

const WORD = /(?:"(?:[^"\\]|\\.)*"|[^ "])+/g;

function hook() {
  const words = (process.env.NODE_OPTIONS?.match(WORD) ?? []).map((word) => word.replace(/"|\\(.)/g, '$1'));
  const word = words.find((each) => each.endsWith('/.pnp.cjs'));
  return word && path.resolve(word.replace(/^--require=/, ''));
}

function workspace() {
  const root = path.dirname(hook());
  const { workspaces = [] } = JSON.parse(fs.readFileSync(path.join(root, 'package.json'), 'utf8').trim());
  return { root, members: Array.isArray(workspaces) ? workspaces : (workspaces.packages ?? []) };
}

// Cloche's preload comes before Yarn's, and needs to read the packages too.
function setUp() {
  const file = hook();
  if (!file || process.versions.pnp) return;
  // Yarn wraps this method, which would pass by the one that ending.cjs may yet put in the prototype.
  process.emit = function emit() {
    return Reflect.apply(Object.getPrototypeOf(process).emit, this, arguments);
  };
  require(file).setup();
}

// A command's own processes load the packages, and its first one only starts them.
function enter(isCommand) {
  process.env.CLOCHE_YARN = path.join(__dirname, 'manager.cjs');
  if (!isCommand) setUp();
}

// The directory of the programs that the workspace at or above a place may start, in a list.
function programsFor(place) {
  const file = hook();
  if (!file) return [];
  const root = path.dirname(file);
  for (let inside = path.relative(root, place); ; inside = path.dirname(inside)) {
    const directory = path.join(root, '.yarn/cloche', inside);
    if (inside === path.dirname(inside) || fs.existsSync(path.join(directory, '.needs'))) return [path.join(directory, '.bin')];
  }
}

// The file that one of those programs stands for.
function targetOf(program) {
  const [, quoted] = /^# (.*)$/m.exec(fs.readFileSync(program, 'utf8'));
  return path.resolve(path.dirname(hook()), JSON.parse(quoted));
}

// Where a package may be for code in this directory. `yarn run -T` also has those of the root.
function candidatesFor(name, from) {
  const api = Module.findPnpApi?.(`${from}/`);
  if (!api) return [];
  return [from, path.dirname(api.resolveToUnqualified('pnpapi', null))].flatMap((issuer) => {
    try {
      return [path.resolve(api.resolveToUnqualified(name, `${issuer}/`))];
    } catch {
      return [];
    }
  });
}

// How Yarn runs a script: without `pre` and `post`, and in a shell where `**` has any depth and a
// variable that is not set is an error.
function scriptCall({ directory, name = '', version = '', scripts }, script, words) {
  const hasBash = process.env.PATH.split(path.delimiter).some((each) => fs.existsSync(path.join(each, 'bash')));
  const text = scripts[script];
  const quoted = words.map((word) => `'${word.replaceAll("'", `'\\''`)}'`);
  // The words follow the script, unless it places them itself.
  const whole = /\$\{?[@*#\d]/.test(text) ? `set -- ${quoted.join(' ')}\n${text}` : [text, ...quoted].join(' ');
  return {
    argv: hasBash ? ['bash', '-uc', `shopt -s globstar\n${whole}`] : ['sh', '-uc', whole],
    variables: {
      INIT_CWD: process.cwd(),
      PROJECT_CWD: path.dirname(hook()),
      npm_config_user_agent: `yarn/4.0.0 npm/? node/${process.version} ${process.platform} ${process.arch}`,
      npm_execpath: 'yarn',
      npm_lifecycle_event: script,
      npm_node_execpath: process.execPath,
      npm_package_json: path.join(directory, 'package.json'),
      npm_package_name: name,
      npm_package_version: version,
    },
  };
}

module.exports = { candidatesFor, enter, programsFor, scriptCall, setUp, targetOf, workspace };

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/pnp.cjs
