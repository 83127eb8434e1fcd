// Says which file the next events are about, for a runner whose files each have their own worker.
// A split call has only one file, and a whole command has them all at once.
'use strict';

const report = require('./report.cjs');

const now = performance.now.bind(performance);

class Subject {
  // Whether a failure has been reported.
  isBlamed = false;
  #since = now();
  #isAlone;

  // With no `file`, it stands for the run as a whole.
  constructor(file, isAlone) {
    this.file = file;
    this.#isAlone = isAlone;
    // From here on, the file needs proof.
    this.#tell(() => {});
  }

  test(status, name, milliseconds) {
    this.#tell(() => report.test(status, name, milliseconds));
  }

  fail(name, details) {
    this.isBlamed = true;
    this.#tell(() => report.failure(name, details));
  }

  done() {
    if (!this.#isAlone) report.done(this.file, now() - this.#since);
  }

  #tell(events) {
    if (!this.#isAlone) report.queue('file', this.file);
    events();
    if (!this.#isAlone) report.queue('file', null);
    report.flush();
  }
}

module.exports = Subject;
