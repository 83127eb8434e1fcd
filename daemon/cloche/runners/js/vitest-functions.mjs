// Runs in vitest's worker before each file, and records which functions that file uses.

const worker = globalThis.__vitest_worker__;
const { settings, directory } = worker.providedContext.clocheMeasure;

// Before version 3.2, nothing tells a worker that it is about to end.
if (worker.onCleanup && process.getBuiltinModule) {
  // An import would go through the project's aliases.
  const load = process.getBuiltinModule('module').createRequire(`${directory}/`);
  const spool = new (load('./spool.cjs'))(settings);
  const functions = new (load('./functions.cjs').Functions)(spool, { isShared: true });
  const { filepath } = worker;
  load('./notes.cjs').scratch(settings.directory);
  if (!settings.until) worker.onCleanup(() => functions.send(filepath));
}
