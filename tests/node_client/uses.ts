// What test_client.py has the packed client do. It is type-checked against the package too.
import assert from 'node:assert/strict';
import fs from 'node:fs';
import { connect, Refusal, Unavailable, verify, type Reason, type Result } from 'cloche-client';

const refused = (reason: Reason) => (error: unknown) => error instanceof Refusal && error.reason === reason;

const uses: Record<string, (...words: string[]) => Promise<unknown>> = {
  /** The test kills the daemon while all three are waiting. */
  async outlive(workspace) {
    const client = connect();
    const mirrored = async () => {
      const sequences = [];
      for await (const { event } of client.watchLedger()) {
        sequences.push(Number(event!.sequence));
        if (event!.called) watched = watch(event!.called.operationId);
        if (event!.settled) return sequences;
      }
    };
    const watch = async (operationId: string) => {
      let last: Result | null = null;
      for await (const update of client.watchOperation({ operationId })) {
        if (update.running.length && !last) console.log('running');
        last = update.result ?? last;
      }
      return last;
    };
    let watched: Promise<Result | null> | undefined;
    const [result, sequences] = await Promise.all([client.test({ workspace }), mirrored()]);
    assert.deepEqual(await watched, result);
    // It is not closed, since an idle client must not keep its process alive.
    return { result, sequences };
  },

  async gate(workspace, tree, address, certs) {
    const client = connect({ address, certs });
    const { caller, publicKey } = await client.describeDaemon();
    const { operationId, archives } = await client.test({ workspace, rev: 'HEAD' });
    const { receipt } = await client.getOperation({ operationId });
    const { dispatch } = await client.admit({ dispatch: await client.request({ workspace }) });
    const { verified } = verify(receipt, publicKey, { tree, installs: [dispatch!.installDigest], policy: { callers: [caller] } });
    const { tests } = await client.archiveRead({ uri: archives[0].uri, query: {} });

    await assert.rejects(client.test({ workspace, files: ['absent.js'] }), refused('FILE_MISSING'));
    await assert.rejects(client.collectGarbage(), refused('NOT_ALLOWED'));
    await assert.rejects(client.setShare({ caller, weight: 9 }), refused('NOT_ALLOWED'));
    await assert.rejects(client.watchOperation({ operationId: 'absent' }).next(), refused('OPERATION_UNKNOWN'));
    // @ts-expect-error: the field is `worldDigest`.
    await assert.rejects(client.test({ workspace, pins: { world_digest: '' } }), /Pins has no field "world_digest"/);
    // @ts-expect-error: the value is 'RUNNER_JEST'.
    await assert.rejects(client.test({ workspace, runner: 'jest' }), refused('INVALID_REQUEST'));

    const events = [];
    for await (const reply of client.watchLedger({ untilCaughtUp: true })) events.push(reply);
    const after = { cursor: events.at(-1)!.event!.sequence };
    await assert.rejects(client.watchLedger(after, { signal: AbortSignal.timeout(50) }).next(), { name: 'TimeoutError' });
    const waiting = client.watchLedger(after).next();
    client.close();
    await assert.rejects(waiting, Unavailable);
    await assert.rejects(connect({ address: `unix:${workspace}/absent`, patienceMs: 0 }).describeDaemon(), /No daemon answers/);
    await assert.rejects(connect({ command: `${workspace}/absent` }).describeDaemon(), /Install Cloche/);
    return { caller, verified, test: tests[0].record!.name };
  },

  async share(address) {
    const admin = connect({ address });
    const { share } = await admin.setShare({ caller: 'alice', weight: 3 });
    const { shares } = await admin.listShares();
    assert.deepEqual(shares.find(({ caller }) => caller === 'alice'), share);
    const { operations } = await admin.listOperations({ allCallers: true });
    return { weight: share!.weight, callers: operations.map(({ caller }) => caller) };
  },

  async fixtures(file) {
    const { keys, cases } = JSON.parse(fs.readFileSync(file, 'utf8'));
    for (const { name, receipts, expected, policy, now_ms, broken } of cases) {
      const { verified, rules } = verify(receipts, keys, { ...expected, policy, now: new Date(now_ms) });
      assert.deepEqual([name, rules.filter(({ ok }) => !ok).map(({ rule }) => rule), verified], [name, broken, !broken.length]);
    }
    for (const wrong of [{ policy: { caller: ['a'] } }, { policy: { callers: 'a' } }, { policy: { max_age: 5 } }, { tree: '' }, { rev: 'HEAD' }]) {
      assert.throws(() => verify(cases[0].receipts, keys, wrong as object), refused('INVALID_REQUEST'));
    }
    assert.throws(() => verify(cases[0].receipts, 'no key'), /no PEM public key/);
    return cases.length;
  },
};

const [use, ...words] = process.argv.slice(2);
console.log(JSON.stringify(await uses[use](...words)));
