// Records which functions of the project's modules a test file never used. To use a function is to
// call it or to ask for its text. reuse/functions.py compares that with the modules' next code.
'use strict';

const { Session } = require('node:inspector');
const Module = require('node:module');
const path = require('node:path');
const { fileURLToPath } = require('node:url');
const vm = require('node:vm');
const notes = require('./notes.cjs');

// Any edit changes this comment, and those of tools that follow it. Then only a wrapper closes.
const SOURCE_MAP = '\n//# sourceMappingURL=';

const { apply } = Reflect;
const { kill, pid } = process;

// The texts that `toString` has given.
const texts = new Set();

function watchTexts({ prototype }) {
  prototype.toString = new Proxy(prototype.toString, {
    apply(toString, owner, given) {
      const text = apply(toString, owner, given);
      texts.add(text);
      return text;
    },
  });
}

function watchRealms() {
  watchTexts(Function);
  vm.createContext = new Proxy(vm.createContext, {
    apply(create, owner, given) {
      const isNew = typeof given[0] !== 'object' || !given[0] || !vm.isContext(given[0]);
      const context = apply(create, owner, given);
      if (isNew) watchTexts(vm.runInContext('(() => {}).constructor', context));
      return context;
    },
  });
  Module.syncBuiltinESMExports();
}

function withoutSourceMap(code) {
  const start = code.lastIndexOf(SOURCE_MAP);
  if (start < 0) return code;
  const rest = code.slice(start).replace(/\n\/\/# .*/g, '');
  return /^[\s})\];]*$/.test(rest) ? code.slice(0, start) + rest : code;
}

// Gives the start and the end of each function in which nothing was used.
function idleIn(code, functions) {
  const spans = functions.map(({ ranges: [span] }) => span);
  const used = spans.filter(({ count }) => count).map((span) => [span.startOffset, span.endOffset]);
  // Without its top level, the counts have been reset, or began too late.
  if (!spans[0]?.count || spans[0].startOffset) return [];
  const shown = [];
  for (const text of texts) {
    for (let at = code.indexOf(text); at >= 0; at = code.indexOf(text, at + 1)) shown.push([at, at + text.length]);
  }
  return functions.flatMap(({ functionName, ranges: [{ count, startOffset: start, endOffset: end }] }) => {
    // V8 has made-up functions, such as <instance_members_initializer>, which span real ones.
    const isIdle = !count && !functionName.startsWith('<') && !used.some(([from, to]) => start <= from && to <= end);
    return isIdle && !shown.some(([from, to]) => from < end && start < to) ? [start, end] : [];
  });
}

class Functions {
  #session = new Session();
  #spool;
  #scripts = new Map();
  #awaited;

  // A process that runs several files `isShared`. `beforeEnd` is called before `until` ends it.
  constructor(spool, { isShared = false, beforeEnd = () => {} } = {}) {
    this.#spool = spool;
    this.#awaited = new Set(spool.settings.until);
    watchRealms();
    this.#session.connect();
    this.#session.on('Debugger.scriptParsed', ({ params }) => this.#compiled(params, beforeEnd));
    this.#post('Profiler.enable');
    // Without counts, V8 tells of each function only once.
    this.#post('Profiler.startPreciseCoverage', { callCount: isShared, detailed: isShared });
    if (this.#awaited.size) this.#listScripts();
  }

  // The absolute paths of the ES modules that Node has compiled.
  get esModules() {
    this.#listScripts();
    return [...this.#scripts.values()].filter(({ isModule }) => isModule).map(({ file }) => file);
  }

  // Sends what was used since the last call. With no file, it is of all the sandbox's files.
  send(file, tests = [file]) {
    const { result } = this.#post('Profiler.takePreciseCoverage');
    this.#listScripts();
    const modules = [];
    for (const { scriptId, functions } of result) {
      const script = this.#scripts.get(scriptId);
      if (!script || tests.includes(script.file)) continue;
      const code = this.#codeOf(scriptId);
      modules.push([script.path, this.#spool.part(code), idleIn(code, functions)]);
    }
    texts.clear();
    this.#spool.send('modules', file ? this.#spool.inWorld(file) : null, modules);
  }

  /** @returns {any} */
  #post(method, parameters) {
    let answer;
    this.#session.post(method, parameters, (_, given) => (answer = given));
    return answer;
  }

  // The debugger slows each compilation, so it comes as late as it can, and tells of earlier ones.
  #listScripts() {
    this.#post('Debugger.enable');
    this.#post('Debugger.setSkipAllPauses', { skip: true });
  }

  #codeOf(scriptId) {
    return withoutSourceMap(this.#post('Debugger.getScriptSource', { scriptId }).scriptSource);
  }

  #compiled({ scriptId, url, isModule = false }, beforeEnd) {
    const file = url.startsWith('file:///') ? fileURLToPath(url) : url.replace(/\?.*/, '');
    const inside = path.isAbsolute(file) ? this.#spool.inWorld(file) : '..';
    if (/^\.\.|(^|\/)node_modules\//.test(inside)) return;
    this.#scripts.set(scriptId, { file, path: inside, isModule });
    if (!this.#awaited.delete(inside)) return;
    this.#spool.send('modules', null, [[inside, this.#spool.part(this.#codeOf(scriptId)), []]]);
    if (this.#awaited.size) return;
    beforeEnd();
    kill.call(process, pid, 'SIGKILL');
  }
}

// Follows the modules that Node loads, and returns what to call at the exit. Each load is noted, so
// that an open of the same file for any other purpose stands out.
function followNode(spool, tests, beforeEnd) {
  notes.forAll();
  const functions = new Functions(spool, { beforeEnd });
  const loaded = new Set();
  const { load } = Module.prototype;
  Module.prototype.load = function (file) {
    if (!file.includes('/node_modules/')) notes.opened(file);
    loaded.add(file);
    return apply(load, this, arguments);
  };
  return () => {
    if (spool.settings.until) return;
    functions.send(null, tests);
    for (const file of functions.esModules) if (!loaded.has(file)) notes.opened(file);
  };
}

module.exports = { Functions, followNode };
//# sourceURL=/opt/cloche/functions.cjs
