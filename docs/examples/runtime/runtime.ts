// A small agent runtime that keeps its own ledger, and may be killed at any point.
//
// Usage: node runtime.ts DATABASE CHECKOUT TASK
//
// It tests CHECKOUT once for TASK, however often it is run, and prints the verdict.
import { DatabaseSync } from 'node:sqlite';
import { connect, Refusal, Unavailable, type DispatchRequest } from 'cloche-client';

const [file, checkout, task, ...rest] = process.argv.slice(2);
if (!task || rest.length) {
  console.error('Usage: node runtime.ts DATABASE CHECKOUT TASK');
  process.exit(2);
}

const client = connect();
const database = new DatabaseSync(file);
database.exec(`
  CREATE TABLE IF NOT EXISTS tasks (name TEXT PRIMARY KEY, request TEXT NOT NULL);
  CREATE TABLE IF NOT EXISTS results (
    sequence INTEGER PRIMARY KEY, operation_id TEXT NOT NULL, verdict TEXT, receipt TEXT, digest TEXT
  );
`);

/** The task's request. It is stored before it is sent, so that a restart sends the same one. */
async function plan(): Promise<DispatchRequest> {
  const stored = database.prepare('SELECT request FROM tasks WHERE name = ?');
  if (!stored.get(task)) {
    const request = await client.request({ workspace: checkout });
    const { epoch, worldDigest } = await client.acceptWorld({ workspace: request.workspace, globalIgnore: request.globalIgnore });
    // Exactly what was accepted is tested, whatever the checkout holds or has had tested by then.
    const pinned: DispatchRequest = { ...request, useAcceptedWorld: true, pins: { epoch, worldDigest } };
    database.prepare('INSERT OR IGNORE INTO tasks VALUES (?, ?)').run(task, JSON.stringify(pinned));
  }
  return JSON.parse(String(stored.get(task)!.request));
}

/** Copies results until this operation's is in. A row holds its cursor, so none comes twice. */
async function mirror(operationId: string): Promise<string> {
  const verdict = () => database.prepare('SELECT verdict FROM results WHERE operation_id = ?').get(operationId)?.verdict;
  if (!verdict()) {
    const last = database.prepare('SELECT sequence, digest FROM results ORDER BY sequence DESC LIMIT 1').get();
    // With the digest, the daemon refuses to go on if its ledger has been restored or replaced.
    const after = last && { cursor: String(last.sequence), cursorDigest: String(last.digest) };
    for await (const { event, digest } of client.watchLedger(after)) {
      if (!event?.settled) continue;
      const { settled, sequence } = event;
      const insert = database.prepare('INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?)');
      insert.run(BigInt(sequence), settled.operationId, settled.result!.verdict, settled.receipt, digest);
      if (settled.operationId === operationId) break;
    }
  }
  return String(verdict());
}

try {
  const { operationId } = await client.dispatch(await plan());
  console.log(task, operationId, await mirror(operationId));
} catch (error) {
  if (!(error instanceof Refusal || error instanceof Unavailable)) throw error;
  console.error(error.message);
  process.exitCode = 1;
} finally {
  client.close();
  database.close();
}
