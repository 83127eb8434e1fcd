// A sandbox's own directories differ between backends, so a plan names them by placeholders.
'use strict';

const path = require('node:path');

function placesOf(world, home) {
  const root = path.dirname(path.dirname(__dirname));
  const all = { $CLOCHE_WORLD: world, $CLOCHE_HOME: root === '/' ? '' : home, $CLOCHE_ROOT: root === '/' ? '' : root };
  const pairs = Object.entries(all);
  const escaped = (text) => text.replace(/[^\w/]/g, '\\$&');
  // Only a path's start is a place: "hello/world" holds none.
  const start = (place) => new RegExp(`(?<=^|[\\s=:"',]|file://)${escaped(place)}(?![\\w.-])`, 'g');
  return {
    named: (text) =>
      pairs.reduce((rest, [name, place]) => (place ? rest.replace(start(place), () => name) : rest), text),
    placed: (text) => pairs.reduce((rest, [name, place]) => rest.split(name).join(place), text),
  };
}

module.exports = placesOf;
//# sourceURL=/opt/cloche/directories.cjs
