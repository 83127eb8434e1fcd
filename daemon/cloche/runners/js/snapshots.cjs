// What jest and vitest have in common about snapshots.
'use strict';

module.exports = {
  MISSING:
    'No snapshot is stored for this, and one written in the sandbox would be thrown away. Write ' +
    "it with the runner's own `-u` outside Cloche, which has no `--update-snapshots` yet.",
  // Both runners write new snapshots unless `CI` is set. This is their mode as if it were.
  withoutWriting: (mode) => (mode === 'new' ? 'none' : mode),
};
