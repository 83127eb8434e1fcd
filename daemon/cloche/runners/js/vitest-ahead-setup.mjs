// Runs in vitest's worker before each file of a job that runs ahead.

// An import would go through the project's aliases.
const { createRequire } = process.getBuiltinModule('module');
const worker = globalThis.__vitest_worker__;
const { world, file, head, directory } = worker.providedContext.cloche;
const load = createRequire(`${directory}/`);
const ahead = load('./ahead.cjs');
const { replaying } = load('./heads.cjs');
const { around } = load('./packages.cjs');

// The runner gets the file as if it were empty, and fetches the real one after the head's imports.
function importHead({ transport, evaluator }) {
  let fetchReal;
  around(transport, 'invoke', (invoke, name, given) => {
    const [url, importer] = given;
    const isFile = name === 'fetchModule' && !importer && file.endsWith(url.replace(/^\/@fs/, ''));
    if (fetchReal || !isFile) return invoke(name, given);
    fetchReal = () => invoke(name, given);
    return Promise.resolve({ code: ' ', file, id: file, url, invalidate: false });
  });
  let isDue = true;
  around(evaluator, 'runInlinedModule', async (run, context, code, module) => {
    if (!isDue || !fetchReal || module.id !== file) return run(context, code, module);
    isDue = false;
    try {
      const results = [];
      for (const given of head) results.push(await context.__vite_ssr_import__(...given));
      const real = await fetchReal();
      if (real.id !== file) ahead.giveUp();
      ({ code } = Object.assign(module.meta, real));
      context.__vite_ssr_import__ = replaying(context.__vite_ssr_import__, head, results, code);
    } catch {
      // A cold run has the error's true stack.
      ahead.giveUp();
    }
    return run(context, code, module);
  });
}

ahead.begin(world);
const tasks = worker.current?.tasks;
if (tasks) {
  const { push } = tasks;
  const value = (...given) => (ahead.park(), Reflect.apply(push, tasks, given));
  Object.defineProperty(tasks, 'push', { configurable: true, value });
} else {
  ahead.park();
}
const runner = globalThis.__vitest_mocker__?.moduleRunner;
if (head?.length && worker.filepath === file && runner?.transport) importHead(runner);
