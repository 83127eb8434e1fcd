// Tells whose turn it is, among files that share one realm.
'use strict';

const ending = require('./ending.cjs');
const report = require('./report.cjs');

const { reallyExit } = process;
const now = performance.now.bind(performance);

const spent = { __proto__: null };
let since = 0;

const turns = {
  // The file that a crash or a hang now belongs to. With none, it belongs to them all.
  current: undefined,

  begin(file) {
    if (file === turns.current) return;
    if (turns.current) spent[turns.current] = (spent[turns.current] ?? 0) + now() - since;
    since = now();
    turns.current = file;
    report.begin(file);
  },

  // Forgets the tests of a run that another file cut short.
  load(file) {
    turns.begin(file);
    report.send('again');
  },

  done: (file) => report.done(file, (spent[file] ?? 0) + (file === turns.current ? now() - since : 0)),

  // Reports on behalf of a file whose turn may be over.
  as(file, tell) {
    if (file === turns.current) return tell();
    report.queue('file', file);
    tell();
    report.send('file', turns.current);
  },

  // Fails the current file and ends the process, so that the others get a clean one.
  abandon(details) {
    report.failure('', details);
    ending.delegate();
    reallyExit.call(process, 1);
  },
};

module.exports = turns;

// Node's coverage leaves out a script that has no file: URL.
//# sourceURL=/opt/cloche/turns.cjs
