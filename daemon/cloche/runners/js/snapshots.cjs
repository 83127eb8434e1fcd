// What jest and vitest have in common about snapshots.
'use strict';

const { given } = require('./options.cjs');

module.exports = {
  MISSING: 'No snapshot is stored for this. Write it with `cloche test --update-snapshots`.',
  // Whether the snapshots that are written come out of the sandbox.
  areKept: () => Boolean(given.update_snapshots),
  // Both runners write new snapshots unless `CI` is set. This is their mode as if it were.
  withoutWriting: (mode) => (given.update_snapshots ? 'all' : mode === 'new' ? 'none' : mode),
};
