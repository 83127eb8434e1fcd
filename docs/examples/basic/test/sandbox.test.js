// Tests write files and listen on localhost as usual. Neither reaches the host.
import assert from 'node:assert/strict';
import { once } from 'node:events';
import { readFile, rm, writeFile } from 'node:fs/promises';
import { createServer } from 'node:http';
import test from 'node:test';

test('writes beside the source', async (t) => {
  const file = new URL('scratch.txt', import.meta.url);
  t.after(() => rm(file));
  await writeFile(file, 'hello');
  assert.equal(await readFile(file, 'utf8'), 'hello');
});

// Only Linux can give a test a loopback of its own.
test('listens on localhost', { skip: process.platform !== 'linux' }, async (t) => {
  const server = createServer((_, response) => response.end('hello')).listen(0, 'localhost');
  t.after(() => server.close());
  await once(server, 'listening');
  const response = await fetch(`http://localhost:${server.address().port}`);
  assert.equal(await response.text(), 'hello');
});
