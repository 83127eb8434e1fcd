// A connection that outlives daemons: it starts one, reconnects, and repeats calls.
import fs from 'node:fs';
import path from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import * as grpc from '@grpc/grpc-js';
import { explain, isOutage, Unavailable } from './errors.js';
import type { DescribeDaemonResponse } from './generated/messages.js';
import { fileView, startDaemon } from './host.js';
import { encoded, type Method, type Reply, type Request } from './wire.js';

export interface Settings {
  /** `unix:PATH`, or `HOST:PORT` with `certs`. Without it, `cloche start` gives the address. */
  address?: string;
  /** A directory that holds ca.pem, cert.pem and key.pem. The default is CLOCHE_CERTS. */
  certs?: string;
  /** The state directory, in place of CLOCHE_HOME. */
  home?: string;
  /** The path of `cloche`, if it is not on PATH. */
  command?: string;
  /** How long a call waits for a daemon to answer. The default is 30,000. */
  patienceMs?: number;
}

const OUTAGES_PER_CALL = 30;
const GREETING_TIMEOUT_MS = 10_000;
const OPTIONS = {
  // A shared subchannel would keep a dead daemon's back-off.
  'grpc.use_local_subchannel_pool': 1,
  'grpc.enable_http_proxy': 0,
  'grpc.enable_retries': 0,
  'grpc.max_receive_message_length': -1,
};
// A proxy drops a silent connection, and a host that dies closes none.
const TCP_OPTIONS = { ...OPTIONS, 'grpc.keepalive_time_ms': 30_000, 'grpc.keepalive_timeout_ms': 20_000 };

interface Link {
  channel: grpc.Client;
  daemon: DescribeDaemonResponse;
  isLost?: boolean;
}

export class Connection {
  readonly isRemote: boolean;
  readonly #settings: Settings;
  readonly #credentials: grpc.ChannelCredentials;
  readonly #metadata = new grpc.Metadata();
  readonly #cancels = new Set<() => void>();
  #link?: Promise<Link>;
  #isClosed = false;

  constructor(settings: Settings) {
    this.#settings = settings;
    this.isRemote = Boolean(settings.address && !settings.address.startsWith('unix:'));
    this.#credentials = this.isRemote ? credentials(settings.certs) : grpc.credentials.createInsecure();
    if (!this.isRemote) this.#metadata.set('cloche-file-view', fileView());
  }

  async daemon(): Promise<DescribeDaemonResponse> {
    return (await this.#linked()).daemon;
  }

  /** Every call of the API is safe to repeat, `Dispatch` thanks to its `requestId`. */
  async call<M extends Method>(method: M, request: Request<M>, signal?: AbortSignal): Promise<Reply<M>> {
    const message = encoded(method, request);
    for (let outages = 0; ; outages++) {
      const link = await this.#linked(signal);
      try {
        return await this.#send(link.channel, message, {}, signal);
      } catch (error) {
        await this.#outwait(link, outages, signal, error);
      }
    }
  }

  /** After an outage it sends `request()` again. Any end before `isWhole()` is an outage. */
  async *stream<M extends Method>(method: M, request: () => Request<M>, isWhole: () => boolean, signal?: AbortSignal) {
    for (let outages = 0; ; outages++) {
      const message = encoded(method, request());
      const link = await this.#linked(signal);
      let call: grpc.ClientReadableStream<Reply<M>> | undefined;
      let failure: unknown;
      const release = this.#cancellable(() => call?.cancel(), signal);
      try {
        // A cancel is reported as an error, when the loop may no longer listen.
        call = link.channel.makeServerStreamRequest(...message).on('error', () => {});
        for await (const reply of call) {
          outages = 0;
          yield reply as Reply<M>;
        }
        if (isWhole()) return;
      } catch (error) {
        failure = error;
      } finally {
        release();
        call?.cancel();
      }
      await this.#outwait(link, outages, signal, failure);
    }
  }

  close(): void {
    this.#isClosed = true;
    for (const cancel of this.#cancels) cancel();
    this.#link?.then(({ channel }) => channel.close(), () => {});
  }

  #send<M extends Method>(channel: grpc.Client, message: ReturnType<typeof encoded<M>>, options: grpc.CallOptions, signal?: AbortSignal) {
    return new Promise<Reply<M>>((resolve, reject) => {
      const call = channel.makeUnaryRequest(...message, this.#metadata, options, (error, reply) => {
        release();
        if (error) reject(error);
        else resolve(reply!);
      });
      const release = this.#cancellable(() => call.cancel(), signal);
    });
  }

  #cancellable(cancel: () => void, signal?: AbortSignal): () => void {
    this.#cancels.add(cancel);
    signal?.addEventListener('abort', cancel);
    return () => {
      this.#cancels.delete(cancel);
      signal?.removeEventListener('abort', cancel);
    };
  }

  #checkWanted(signal?: AbortSignal): void {
    signal?.throwIfAborted();
    if (this.#isClosed) throw new Unavailable('The client is closed.');
  }

  async #outwait(link: Link, outages: number, signal?: AbortSignal, failure?: unknown): Promise<void> {
    this.#checkWanted(signal);
    const error = failure as grpc.ServiceError | undefined;
    // An error with no status comes from a channel that another call has just closed.
    if (error && !isOutage(error) && (error.metadata || !link.isLost)) throw explain(error);
    if (outages >= OUTAGES_PER_CALL) throw new Unavailable(`The daemon went away ${outages} times during one call.`);
    if (!link.isLost) {
      link.isLost = true;
      link.channel.close();
      this.#link = undefined;
    }
    await sleep(Math.min(10 * 2 ** outages, 1000));
  }

  /** Calls share one effort to connect. */
  async #linked(signal?: AbortSignal): Promise<Link> {
    this.#checkWanted(signal);
    const link = await (this.#link ??= this.#connect().catch((error) => {
      this.#link = undefined;
      throw error;
    }));
    this.#checkWanted(signal);
    return link;
  }

  async #connect(): Promise<Link> {
    const { address, command = 'cloche', home, patienceMs = 30_000 } = this.#settings;
    const deadline = performance.now() + patienceMs;
    for (let pauseMs = 10; ; pauseMs = Math.min(pauseMs * 1.5, 500)) {
      const target = address ?? (await startDaemon(command, home));
      this.#checkWanted();
      const channel = new grpc.Client(target, this.#credentials, this.isRemote ? TCP_OPTIONS : OPTIONS);
      try {
        const greeting = encoded('DescribeDaemon', {});
        return { channel, daemon: await this.#send(channel, greeting, { deadline: Date.now() + GREETING_TIMEOUT_MS }) };
      } catch (failure) {
        channel.close();
        const error = failure as grpc.ServiceError;
        if (!isOutage(error) && error.code !== grpc.status.DEADLINE_EXCEEDED) throw explain(error);
        const advice = this.isRemote ? ' If it is running, check the certificates.' : '';
        if (performance.now() >= deadline) throw new Unavailable(`No daemon answers at ${target}: ${error.details}${advice}`);
      }
      await sleep(pauseMs);
    }
  }
}

function credentials(directory = process.env.CLOCHE_CERTS): grpc.ChannelCredentials {
  const advice = 'Name a directory that holds ca.pem, cert.pem and key.pem with `certs` or CLOCHE_CERTS.';
  if (!directory) throw new Unavailable(`A daemon on TCP needs mutual TLS. ${advice}`);
  try {
    const [ca, key, cert] = ['ca.pem', 'key.pem', 'cert.pem'].map((name) => fs.readFileSync(path.join(directory, name)));
    return grpc.credentials.createSsl(ca, key, cert);
  } catch (cause) {
    throw new Unavailable(`${(cause as Error).message}. ${advice}`, { cause });
  }
}
