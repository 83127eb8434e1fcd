// Writes src/generated: the types and the schema of protos/, and the daemon's reasons for a refusal.
import { execFileSync } from 'node:child_process';
import fs from 'node:fs';
import { createRequire } from 'node:module';
import path from 'node:path';
import protobuf from 'protobufjs';

const { resolve } = createRequire(import.meta.url);
const [protos, service, out] = ['../../protos', 'cloche/v1/service.proto', 'src/generated'];
for (const stale of [out, 'dist']) fs.rmSync(stale, { recursive: true, force: true });

execFileSync(process.execPath, [
  resolve('@grpc/proto-loader/build/bin/proto-loader-gen-types.js'),
  ...['--grpcLib=@grpc/grpc-js', '--enums=String', '--longs=String', '--defaults', '--includeComments'],
  ...['--importFileExtension=.js', '-I', protos, '-O', out, service],
]);

const root = new protobuf.Root();
root.resolvePath = (_, file) => (file.startsWith('google/') ? resolve(`protobufjs/${file}`) : path.join(protos, file));
// The extensions are rules for the ledger's decoder, and mean nothing to a client.
const types = Object.entries(root.loadSync(service).lookup('cloche.v1').toJSON().nested).filter(([, each]) => !each.extend);
const schema = { nested: { cloche: { nested: { v1: { nested: Object.fromEntries(types) } } } } };
const errors = fs.readFileSync('../../daemon/cloche/core/errors.py', 'utf8');
const reasons = [...errors.matchAll(/^ {4}([A-Z_]+) = "\1"/gm)].map(([, name]) => `'${name}'`);
fs.writeFileSync(
  `${out}/schema.ts`,
  `export const schema: object = ${JSON.stringify(schema)};\nexport type Reason = ${reasons.join(' | ')};\n`,
);

// A request goes by the name of what may be sent, and any other message by that of what arrives.
const exported = types
  .filter(([, each]) => !each.methods)
  .map(([name]) => {
    const isSent = /Request$|^(Pins|RunOptions|UploadedWorld)$/.test(name);
    return `export type { ${isSent ? name : `${name}__Output as ${name}`} } from './cloche/v1/${name}.js';\n`;
  });
fs.writeFileSync(`${out}/messages.ts`, exported.join(''));
