// The service's messages, as plain objects and as bytes.
import type { MethodDefinition } from '@grpc/proto-loader';
import protobuf from 'protobufjs';
import { Refusal } from './errors.js';
import type { ClocheServiceDefinition as Service } from './generated/cloche/v1/ClocheService.js';
import { schema } from './generated/schema.js';

export type Method = {
  [M in keyof Service as string extends M ? never : M]: M;
} extends infer Named
  ? keyof Named & string
  : never;
export type Request<M extends Method> = Service[M] extends MethodDefinition<infer R, any, any, any> ? R : never;
export type Reply<M extends Method> = Service[M] extends MethodDefinition<any, any, any, infer R> ? R : never;

const root = protobuf.Root.fromJSON(schema);
root.resolveAll();
const { methods } = root.lookupService('cloche.v1.ClocheService');

/** The first arguments of a call of grpc-js. */
export function encoded<M extends Method>(method: M, request: Request<M>) {
  const [sent, received] = [methods[method].resolvedRequestType!, methods[method].resolvedResponseType!];
  check(sent, request as object);
  const decode = (data: Buffer) =>
    received.toObject(received.decode(data), { enums: String, longs: String, defaults: true }) as Reply<M>;
  const data = sent.encode(sent.fromObject(request as object)).finish() as Buffer;
  return [`/cloche.v1.ClocheService/${method}`, (bytes: Buffer) => bytes, decode, data] as const;
}

/** protobufjs drops what it does not know, and a misspelt pin would then pin nothing. */
function check(type: protobuf.Type, message: object): void {
  for (const [name, value] of Object.entries(message)) {
    if (!Object.hasOwn(type.fields, name)) {
      const known = Object.keys(type.fields).join(', ');
      throw new Refusal('INVALID_REQUEST', `${type.name} has no field ${JSON.stringify(name)}. It has ${known}.`);
    }
    const kind = type.fields[name].resolvedType;
    for (const item of [value ?? []].flat()) {
      if (kind instanceof protobuf.Type) check(kind, item);
      if (kind instanceof protobuf.Enum && !Object.hasOwn(kind.values, item) && !Object.hasOwn(kind.valuesById, item)) {
        const known = Object.keys(kind.values).join(', ');
        throw new Refusal('INVALID_REQUEST', `${name} cannot be ${JSON.stringify(item)}. It is one of ${known}.`);
      }
    }
  }
}
