// Runs in vitest's worker before each file, and undoes `.only` as the file's tests are collected.
// Where that stops working, `allowOnly: false` fails the file instead.
function unfocus(task) {
  if (task.mode === 'only') task.mode = 'run';
  if (task.containsOnly) task.containsOnly = false;
  task.tasks?.forEach(unfocus);
}

const file = globalThis.__vitest_worker__?.current;
if (file?.tasks) {
  // Another set-up file may have wrapped it.
  const { push } = file.tasks;
  Object.defineProperty(file.tasks, 'push', {
    configurable: true,
    value(task) {
      push.call(this, task);
      unfocus(task);
      if (file.containsOnly) file.containsOnly = false;
    },
  });
}
