// Runs a plain script, which is judged by its exit code.
'use strict';

const ending = require('./ending.cjs');

module.exports = (job) => {
  ending.watch();
  return job.files;
};
