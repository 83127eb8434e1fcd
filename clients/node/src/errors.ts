// What a failed call means to its caller.
import { status, type ServiceError } from '@grpc/grpc-js';
import protobuf from 'protobufjs';
import type { Reason } from './generated/schema.js';

export type { Reason };

/** The daemon turned the request down, and nothing durable happened. The message says what to do. */
export class Refusal extends Error {
  override readonly name = 'Refusal';
  /** A newer daemon may give a reason that this type lacks. */
  readonly reason: Reason;

  constructor(reason: Reason, message: string) {
    super(message);
    this.reason = reason;
  }
}

/** No daemon gave an answer. Sending the request again under its `requestId` is safe. */
export class Unavailable extends Error {
  override readonly name = 'Unavailable';
}

// This is google.rpc.Status, as far as the reason of its ErrorInfo.
const Status = protobuf
  .parse(
    `syntax = "proto3"; message Status { repeated Detail details = 3; }
    message Detail { string type = 1; ErrorInfo value = 2; } message ErrorInfo { string reason = 1; }`,
  )
  .root.lookupType('Status');

/** Whether the daemon went away, or is stopping. */
export function isOutage({ code, details }: ServiceError): boolean {
  const wasReset = code === status.INTERNAL && details.startsWith('Received RST_STREAM');
  return wasReset || code === status.UNAVAILABLE || code === status.CANCELLED;
}

export function explain(error: ServiceError): Error {
  if (!error.metadata) return error;
  const [trailer] = error.metadata.get('grpc-status-details-bin');
  const reason = trailer && Status.toObject(Status.decode(trailer as Buffer)).details?.[0]?.value?.reason;
  if (reason && reason !== 'INTERNAL') return new Refusal(reason, error.details);
  if (error.code === status.UNIMPLEMENTED) {
    return new Refusal('INVALID_REQUEST', 'The daemon is too old for this call. Upgrade it, or end it with `cloche stop`.');
  }
  return new Unavailable(`The daemon failed (${status[error.code]}): ${error.details}`);
}
