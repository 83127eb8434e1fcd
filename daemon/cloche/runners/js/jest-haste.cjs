// Builds jest's map of the project from names alone. Its own crawl examines and reads every module,
// which would make each of them an input of every test file and of the listing.
'use strict';

const fs = require('node:fs');
const path = require('node:path');
const notes = require('./notes.cjs');
const { around, whenLoaded } = require('./packages.cjs');
const report = require('./report.cjs');

const HASTE_MAP = /\/jest-haste-map\/build\/index\.js$/;
// A run learns nothing else from the map: manual mocks, packages by name, and obsolete snapshots.
const SOUGHT = ['__mocks__', 'package.json', '*.snap'];

function* filesBelow(directory, isIgnored) {
  const entries = report.attempt(() => fs.readdirSync(directory, { withFileTypes: true }), []);
  for (const entry of entries) {
    const name = path.join(directory, entry.name);
    if (entry.isFile() && !isIgnored(name)) yield name;
    // Jest would go through all of node_modules, only to ignore each file there.
    else if (entry.isDirectory() && !isIgnored(name, true)) yield* filesBelow(name, isIgnored);
  }
}

function needsOwnCrawl({ hasteImplModulePath, computeSha1, enableSymlinks, roots }) {
  const isLinked = (root) => report.attempt(() => fs.realpathSync(root)) !== root;
  return hasteImplModulePath || computeSha1 || enableSymlinks || roots.some(isLinked);
}

function crawl(map, order) {
  const { extensions, retainAllFiles, rootDir, roots } = map._options;
  const isIgnored = (name, isDirectory) =>
    isDirectory ? !retainAllFiles && path.basename(name) === 'node_modules' : map._ignore(name);
  const files = new Map();
  for (const file of roots.flatMap((root) => [...filesBelow(root, isIgnored)])) {
    if (!extensions.some((extension) => file.endsWith(`.${extension}`))) continue;
    // Jest runs the largest file first, and does not read one that it has visited.
    const size = order.includes(file) ? order.length - order.indexOf(file) : 0;
    const visited = path.basename(file) === 'package.json' ? 0 : 1;
    files.set(path.relative(rootDir, file), ['', 0, size, visited, '', null]);
  }
  return files;
}

// The map then lacks the imports of each module. `order` has the files of a run, and a listing none.
module.exports = function crawlByName(order) {
  whenLoaded(HASTE_MAP, (exports) => {
    around(exports.default.prototype, '_crawl', /** @this {any} */ async function (own, hasteMap) {
      if (needsOwnCrawl(this._options)) return own(hasteMap);
      // The next process of this sandbox must not take this map for one of jest's.
      this._persist = () => {};
      if (order.length) notes.searching();
      hasteMap.files = crawl(this, order);
      if (order.length) {
        notes.forAll();
        SOUGHT.forEach(notes.seeks);
      }
      return { hasteMap, removedFiles: new Map() };
    });
    // A snapshot is obsolete once its test file has gone.
    around(exports.default.prototype, 'build', async (build) => {
      const built = await build();
      around(built.hasteFS, 'exists', (exists, file) => {
        if (order.length) notes.exists(file);
        return exists(file);
      });
      return built;
    });
    return exports;
  });
};
