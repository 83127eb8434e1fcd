// Tells the sandbox's observer which file each look at a path is for. A note is itself a look, at a
// path that does not exist, so it keeps its order among the calls of every process.
// execution/attribution.py reads the notes. Whatever they do not excuse is shared between files.
'use strict';

const { existsSync } = require('node:fs');

const turn = (name) => void existsSync(`/cloche-turn/${name}`);
const note = (text) => void existsSync(`/cloche-note/${text}`);

// Equal notes count once, and each open must count.
let opens = 0;

module.exports = {
  // From here on, every look is an input of every file.
  forAll: () => turn('all'),
  // The same, apart from the modules that are noted below.
  loading: () => turn('loading'),
  // The same, apart from directories too, which are only searched for known files and for `seeks`.
  searching: () => turn('searching'),
  // From here on, every look is an input of this file and of the later ones.
  turn: (file) => turn(`file${file}`),
  // This process and its children serve only the file whose turn it is, and leave nothing to others.
  worker: () => note('worker'),
  // Every file depends on which paths have this name in them, or end in this `*.extension`.
  seeks: (name) => note(`seeks/${name}`),
  // Some file runs in a way that the notes cannot follow, so none of them counts.
  blind: () => note('blind'),
  // What the runner keeps in this directory is no message from one file to another.
  scratch: (directory) => note(`scratch${directory}`),
  // The runner examines this path only to learn whether it is a file.
  module: (file) => note(`module${file}`),
  // These two count as a look at a file's type, and at its text.
  exists: (file) => note(`exists${file}`),
  shares: (file) => note(`shares${file}`),
  // The loader has opened this module once more, and only the files that use it get its text.
  opened: (file) => note(`opened/${process.pid}.${opens++}${file}`),
  // What is made of this module is kept under a key that has its text.
  keyed: (file) => note(`keyed${file}`),
  // The next sealed cache should have this.
  wants: (wish) => note(`wants/${wish}`),
  // The file whose turn it is depends on this module's text.
  uses: (file) => note(`uses${file}`),
};
