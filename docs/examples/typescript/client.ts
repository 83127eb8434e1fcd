// A client that gets its one result even when the daemon is killed and started again.
import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import * as grpc from '@grpc/grpc-js';
import { loadSync } from '@grpc/proto-loader';
import type { AcceptToolchainResponse__Output } from './generated/cloche/v1/AcceptToolchainResponse.ts';
import type { ClocheServiceClient } from './generated/cloche/v1/ClocheService.ts';
import type { DispatchRequest } from './generated/cloche/v1/DispatchRequest.ts';
import type { DispatchResponse__Output } from './generated/cloche/v1/DispatchResponse.ts';
import type { Result__Output } from './generated/cloche/v1/Result.ts';
import type { ProtoGrpcType } from './generated/service.ts';

const ATTEMPTS = 300;
const PAUSE_MS = 200;
// A daemon that is killed or stops ends its calls with one of these.
const OUTAGES = [grpc.status.UNAVAILABLE, grpc.status.CANCELLED];

const definition = loadSync('cloche/v1/service.proto', {
  includeDirs: [fileURLToPath(new URL('../../../protos', import.meta.url))],
  enums: String,
  longs: String,
  defaults: true,
});
const { ClocheService } = (grpc.loadPackageDefinition(definition) as unknown as ProtoGrpcType).cloche.v1;

export class Cloche {
  #service: ClocheServiceClient;

  constructor(address: string) {
    this.#service = new ClocheService(address, grpc.credentials.createInsecure(), {
      'grpc.enable_http_proxy': 0,
      'grpc.initial_reconnect_backoff_ms': PAUSE_MS,
      'grpc.max_reconnect_backoff_ms': PAUSE_MS,
    });
  }

  async test(request: DispatchRequest, node = process.execPath): Promise<Result__Output> {
    const toolchain = await retried<AcceptToolchainResponse__Output>((done) =>
      this.#service.acceptToolchain({ path: node }, done),
    );
    // Every attempt carries the same id, so each joins the one operation.
    const dispatch = { requestId: randomUUID(), toolchainDigest: toolchain.digest, ...request, wait: true };
    const reply = await retried<DispatchResponse__Output>((done) => this.#service.dispatch(dispatch, done));
    return reply.result!;
  }

  close(): void {
    this.#service.close();
  }
}

async function retried<Reply>(call: (done: grpc.requestCallback<Reply>) => void): Promise<Reply> {
  for (let attempt = 1; ; attempt++) {
    try {
      return await new Promise((resolve, reject) => call((error, reply) => (error ? reject(error) : resolve(reply!))));
    } catch (error) {
      if (attempt === ATTEMPTS || !OUTAGES.includes((error as grpc.ServiceError).code)) throw error;
      await sleep(PAUSE_MS);
    }
  }
}
