// Runs in vitest's worker before each file. It starts that file's turn, and notes each module that
// the worker takes from Vite.

// An import would go through the project's aliases. With no notes, files share their inputs.
const { process } = globalThis;
const existsSync = process.getBuiltinModule?.('fs').existsSync ?? (() => false);

// The module of any other environment is loaded before this one, and listed nowhere.
const BUILT_IN = ['node', 'jsdom', 'happy-dom', 'edge-runtime'];

// These are the notes of notes.cjs, which Vite would not serve.
function uses(id) {
  const file = /^(?:mock:)?(?:\/@fs)?(\/[^?#]*)/.exec(id)?.[1];
  if (file) existsSync(`/cloche-note/uses${file}`);
}

// Node has read this by now, and a test must see the same variables with a cache as without.
if (process.env.NODE_COMPILE_CACHE?.startsWith('/dev/sealed/')) delete process.env.NODE_COMPILE_CACHE;

const { config, ctx, evaluatedModules, filepath, moduleCache } = globalThis.__vitest_worker__ ?? {};
const [modules, add] = evaluatedModules
  ? [evaluatedModules.idToModuleMap, 'set']
  : [moduleCache, 'setByModuleId'];

if (modules?.[add] && BUILT_IN.includes(ctx?.environment?.name)) {
  existsSync(`/cloche-turn/file${filepath}`);
  if ((ctx.pool ?? config.pool) === 'forks') existsSync('/cloche-note/worker');
  for (const id of modules.keys()) uses(id);
  const original = Object.getPrototypeOf(modules)[add];
  modules[add] = function (id, module) {
    uses(id);
    return original.call(this, id, module);
  };
} else {
  existsSync('/cloche-note/blind');
}
