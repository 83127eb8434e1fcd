"""The daemon's process: start, serve, drain, exit."""

import asyncio
import dataclasses
import faulthandler
import gc
import os
import sys
import time
from contextlib import AsyncExitStack, suppress

import structlog
from grpc_health.v1 import health, health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection

from cloche.client.signing_key import supplied_key
from cloche.core.errors import Refusal
from cloche.core.home import Home
from cloche.core.limits import LIMITS
from cloche.core.signing import KEY_VARIABLE
from cloche.runtime.runtime import Runtime
from cloche.server import state
from cloche.server.assembly import assemble
from cloche.server.config import ConfigError, load_config
from cloche.server.listening import listen, new_server
from cloche.server.logs import configure_logs
from cloche.server.rpc import SERVICE, SERVICES, Handlers

EXIT_TAKEN = 75
EXIT_FAILED = 3
# Some replies are still on their way when the runs have drained.
_REPLY_GRACE_S = 0.5

log = structlog.get_logger()


def serve(home: Home, *, auto_started: bool = False, temporal: str | None = None) -> int:
    try:
        with state.hold(home) as address:
            asyncio.run(_serve(home, address, auto_started, temporal))
    except state.HomeTaken:
        advice = "A client may have started it. `cloche stop` ends it."
        print(f"cloche: a daemon already serves {home.root}. {advice}", file=sys.stderr)
        return EXIT_TAKEN
    except (ConfigError, Refusal, OSError) as error:
        print(f"cloche: the daemon cannot start: {error}", file=sys.stderr)
        return EXIT_FAILED
    return 0


async def _serve(home: Home, address: str, auto_started: bool, temporal: str | None) -> None:
    config = load_config(home.config)
    signing_key = supplied_key(config.signing_key)
    os.environ.pop(KEY_VARIABLE, None)  # No child inherits it.
    if auto_started and home.temporal.exists():
        temporal = home.temporal.read_text()
    elif temporal:
        home.temporal.write_text(temporal)
    else:
        home.temporal.unlink(missing_ok=True)
    config = dataclasses.replace(config, temporal=temporal or config.temporal)
    stop = asyncio.Event()
    state.on_stop(home, stop.set)
    async with AsyncExitStack() as stack:
        server = new_server(config)
        tcp_address = listen(server, config.listen, home) if config.listen else ""
        service = assemble(
            stack, home, config, address, tcp_address, signing_key, auto_started=auto_started
        )
        service.retired.add_done_callback(lambda _: stop.set())
        handlers = Handlers(service)
        observers = []
        if config.metrics_port:
            from cloche.server import metrics

            metrics.serve_metrics(stack, config.metrics_port, service)
            handlers.count_call = metrics.count_call
            observers.append(metrics.count_event)
        configure_logs(home.log if auto_started else None, *observers)
        service.runtime.recover()
        stack.callback(asyncio.create_task(service.janitor.watch()).cancel)

        handlers.register(server)
        status = health.aio.HealthServicer()
        health_pb2_grpc.add_HealthServicer_to_server(status, server)
        await status.set(SERVICE.full_name, health_pb2.HealthCheckResponse.SERVING)
        services = [each.full_name for each in SERVICES]
        services += health.SERVICE_NAME, reflection.SERVICE_NAME
        reflection.enable_server_reflection(services, server)
        server.add_insecure_port(address)
        await server.start()
        state.publish(home, address)
        log.info("serving", address=address, tcp_address=tcp_address)
        # Everything made so far lives for good, so collections need not walk it during a run.
        gc.freeze()
        # A full pass stops every thread, so the janitor makes it between runs where it can.
        gc.set_threshold(*gc.get_threshold()[:2], 10 * LIMITS.young_passes)
        sys.setswitchinterval(LIMITS.thread_switch_s)

        while not stop.is_set():
            with suppress(TimeoutError):
                async with asyncio.timeout(config.idle_s / 10):
                    await stop.wait()
            if auto_started and _is_idle(service.runtime, handlers, config.idle_s):
                stop.set()

        # A thread that is stuck, in Git for instance, would hold up the exit.
        faulthandler.dump_traceback_later(2 * LIMITS.drain_s + 5, exit=True)
        await status.enter_graceful_shutdown()
        await service.runtime.drain()
        if temporal and not any(service.ledger.unsettled()):
            home.temporal.unlink(missing_ok=True)
        await server.stop(_REPLY_GRACE_S)
        log.info("stopped")


def _is_idle(runtime: Runtime, handlers: Handlers, idle_s: int) -> bool:
    quiet_s = time.monotonic() - handlers.last_call_s
    return not runtime.busy and not handlers.open_calls and quiet_s > idle_s
