// Carries what was measured out of a sandbox. Any process or thread writes events to a directory,
// and the first process reports them as it exits. runners/measures.py reads them.
'use strict';

const { createHash, randomUUID } = require('node:crypto');
const { readFileSync, readdirSync, rmSync, writeFileSync } = require('node:fs');
const path = require('node:path');
const { deflateSync, inflateSync } = require('node:zlib');

const { parse, stringify } = JSON;
// Backends put the world in different places, and a later sandbox reads what this one measured.
const WORLD = '$CLOCHE_WORLD/';
const PART = '$part';

const packed = (text) => deflateSync(text, { level: 1 });
const digestOf = (bytes) => createHash('sha256').update(bytes).digest('hex');
const inJson = (directory) => stringify(directory + path.sep).slice(1, -1);

class Spool {
  #lines = [];
  #written = new Set();
  #needed = new Set();

  // The settings are the job's `options.measure`.
  constructor(settings) {
    this.settings = settings;
  }

  // Many files share these texts, so each is kept once, under the digest that this returns.
  part(text) {
    const bytes = packed(text);
    const digest = digestOf(bytes);
    if (!this.#written.has(digest)) this.#lines.push(stringify(['measured', 'part', bytes.toString('base64')]));
    this.#written.add(digest);
    this.#needed.add(digest);
    return digest;
  }

  // Stands for a value in a record of coverage.
  shared(value) {
    return { [PART]: this.part(this.#portable(value)) };
  }

  // With no file, it is of all the sandbox's files.
  coverage(file, record) {
    this.send('coverage', file ? this.inWorld(file) : null, packed(this.#portable(record)).toString('base64'), [...this.#needed]);
  }

  send(...event) {
    this.#lines.push(stringify(['measured', ...event]));
    this.#needed.clear();
    writeFileSync(path.join(this.settings.directory, `${randomUUID()}.events`), this.#lines.splice(0).join('\n'));
  }

  // Answers a job that makes a report. The lcov's paths are relative to `root`.
  lcov(file, root, isShort) {
    this.send('lcov', packed(this.readLcov(file, root)).toString('base64'), isShort);
  }

  readLcov(file, root) {
    return readFileSync(file, 'utf8').replace(/^SF:(.*)/gm, (_, name) => `SF:${this.inWorld(path.resolve(root, name))}`);
  }

  inWorld(file) {
    return path.relative(this.settings.world, file).replaceAll(path.sep, '/');
  }

  // In a job that makes a report: the records that `coverage` was given, one at a time.
  *records() {
    const { world, report } = this.settings;
    const unpacked = (data) => inflateSync(Buffer.from(data, 'base64')).toString().replaceAll(WORLD, () => inJson(world));
    const revive = (_, value) => (value?.[PART] ? parse(unpacked(report.parts[value[PART]])) : value);
    for (const record of report.records) yield parse(unpacked(record), revive);
  }

  // Takes the files with this ending out of the directory.
  *take(ending) {
    const { directory } = this.settings;
    for (const name of readdirSync(directory).filter((each) => each.endsWith(ending))) {
      const text = readFileSync(path.join(directory, name), 'utf8');
      rmSync(path.join(directory, name));
      yield text;
    }
  }

  #portable(value) {
    return stringify(value).replaceAll(inJson(this.settings.world), () => WORLD);
  }
}

module.exports = Spool;
//# sourceURL=/opt/cloche/spool.cjs
