// Carries out `--name` in each of ava's workers, since its own `--match` takes no regular expression.
'use strict';

const { around, importFrom } = require('./packages.cjs');

module.exports = async (directory, source) => {
  const { default: Runner } = await importFrom(directory, 'lib/runner.js');
  const pattern = new RegExp(source);
  around(Runner.prototype, 'start', function (start) {
    const { serial, concurrent, todo } = this.tasks;
    for (const { title, metadata } of [...serial, ...concurrent, ...todo]) metadata.selected &&= pattern.test(title);
    return start();
  });
};
