export { Client, connect, type CallOptions, type TestRequest } from './client.js';
export type { Settings } from './connection.js';
export { Refusal, Unavailable, type Reason } from './errors.js';
export type * from './generated/messages.js';
export type { Policy } from './policy.js';
export { verify, type Expected, type Outcome, type Receipt, type Verification } from './receipts.js';
