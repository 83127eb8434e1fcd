// Each call of the service, and the conveniences above them.
import { randomUUID } from 'node:crypto';
import path from 'node:path';
import { Connection, type Settings } from './connection.js';
import { Refusal } from './errors.js';
import type * as pb from './generated/messages.js';
import { globalIgnore } from './host.js';
import type { Method, Reply, Request } from './wire.js';

export interface CallOptions {
  /** It stops the waiting. The run goes on, until `cancelOperation`. */
  signal?: AbortSignal;
}

export interface TestRequest extends pb.DispatchRequest {
  /** The path of Node on the daemon's host. The default is this process's, or the identity's first. */
  node?: string;
}

// A Node's libraries can change while its path does not.
const TOOLCHAIN_MEMORY_MS = 10_000;

/** It connects at the first call. */
export function connect(settings: Settings = {}): Client {
  return new Client(settings);
}

export class Client {
  readonly #connection: Connection;
  readonly #toolchains = new Map<string, { digest: string; until: number }>();
  #globalIgnore?: Promise<string>;

  constructor(settings: Settings = {}) {
    this.#connection = new Connection(settings);
  }

  readonly describeDaemon = this.#unary('DescribeDaemon');
  readonly acceptToolchain = this.#unary('AcceptToolchain');
  readonly acceptWorld = this.#unary('AcceptWorld');
  readonly admit = this.#unary('Admit');
  readonly dispatch = this.#unary('Dispatch');
  readonly getOperation = this.#unary('GetOperation');
  readonly cancelOperation = this.#unary('CancelOperation');
  readonly listOperations = this.#unary('ListOperations');
  readonly archiveRead = this.#unary('ArchiveRead');
  readonly exportPasses = this.#unary('ExportPasses');
  readonly importPasses = this.#unary('ImportPasses');
  readonly collectGarbage = this.#unary('CollectGarbage');
  readonly listShares = this.#unary('ListShares');
  readonly setShare = this.#unary('SetShare');

  /** Runs tests of a checkout, and waits for the one result, however often the daemon restarts. */
  async test(asked: TestRequest = {}, options?: CallOptions): Promise<pb.Result> {
    const waiting = { ...asked, requestId: asked.requestId || randomUUID(), wait: true };
    const send = async () => (await this.dispatch(await this.request(waiting), options)).result!;
    try {
      return await send();
    } catch (error) {
      // An eviction or an upgrade can come between the calls that make up one run.
      if (!(error instanceof Refusal && ['TOOLCHAIN_UNKNOWN', 'ENTRYPOINT_DAMAGED'].includes(error.reason))) throw error;
      this.#toolchains.clear();
      return send();
    }
  }

  /** What `test` would send, with its toolchain accepted and a `requestId`. It can be stored as JSON. */
  async request({ node, ...asked }: TestRequest = {}): Promise<pb.DispatchRequest> {
    const { workspace = '.' } = asked;
    return {
      ...asked,
      requestId: asked.requestId || randomUUID(),
      workspace: workspace.startsWith('upload:') ? workspace : path.resolve(workspace),
      globalIgnore: asked.globalIgnore ?? (await (this.#globalIgnore ??= globalIgnore())),
      toolchainDigest: asked.toolchainDigest || (await this.toolchain(node, asked.profile)),
    };
  }

  /** Has the daemon accept a Node, and gives its digest. */
  async toolchain(node?: string, profile?: string): Promise<string> {
    const [allowed] = this.#connection.isRemote ? (await this.#connection.daemon()).toolchains : [];
    if (!node && allowed && !path.isAbsolute(allowed)) return allowed;
    const file = node ?? allowed ?? process.execPath;
    const known = this.#toolchains.get(file);
    if (known && performance.now() < known.until) return known.digest;
    const { digest } = await this.acceptToolchain({ path: file, profile });
    this.#toolchains.set(file, { digest, until: performance.now() + TOOLCHAIN_MEMORY_MS });
    return digest;
  }

  /** Yields progress, and last the result. Progress starts over when the daemon does. */
  async *watchOperation(request: pb.WatchOperationRequest, options?: CallOptions): AsyncGenerator<pb.WatchOperationResponse> {
    for await (const update of this.#connection.stream('WatchOperation', () => request, () => false, options?.signal)) {
      yield update;
      if (update.result) return;
    }
  }

  /** Yields each event after `cursor`, once, however often the daemon restarts. */
  async *watchLedger(request: pb.WatchLedgerRequest = {}, options?: CallOptions): AsyncGenerator<pb.WatchLedgerResponse> {
    const isWhole = () => Boolean(request.untilCaughtUp);
    for await (const reply of this.#connection.stream('WatchLedger', () => request, isWhole, options?.signal)) {
      request = { ...request, cursor: reply.event!.sequence, cursorDigest: reply.digest };
      yield reply;
    }
  }

  /** Calls that are waiting fail with `Unavailable`. No run is cancelled. */
  close(): void {
    this.#connection.close();
  }

  #unary<M extends Method>(method: M) {
    return (request = {} as Request<M>, options?: CallOptions): Promise<Reply<M>> =>
      this.#connection.call(method, request, options?.signal);
  }
}
