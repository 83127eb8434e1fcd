// Runs a plain script, which is judged by its exit code.
'use strict';

require('./ending.cjs');

module.exports = (job) => job.files;
