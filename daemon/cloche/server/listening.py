"""The gRPC server's limits and keep-alives, and its port for mutual TLS."""

import grpc

from cloche.core.home import Home
from cloche.core.limits import LIMITS
from cloche.server.config import Config, ConfigError


def new_server(config: Config) -> grpc.aio.Server:
    keepalive_ms = min(config.keepalive_s * 1000, 2**31 - 1)
    return grpc.aio.server(
        options=[
            ("grpc.so_reuseport", 0),
            ("grpc.max_receive_message_length", LIMITS.message_bytes),
            ("grpc.max_send_message_length", LIMITS.message_bytes),
            # While a call is open, pings keep proxies from dropping it and reveal a dead peer.
            ("grpc.keepalive_time_ms", keepalive_ms),
            ("grpc.keepalive_timeout_ms", keepalive_ms),
            ("grpc.http2.ping_timeout_ms", keepalive_ms),
            ("grpc.http2.max_pings_without_data", 0),
            # Clients may ping too, without being sent away for it.
            ("grpc.http2.max_ping_strikes", 0),
        ]
    )


def listen(server: grpc.aio.Server, address: str, home: Home) -> str:
    """The address that was bound, which differs when port 0 was asked for."""
    try:
        authority, key, certificate = (
            (home.server_certs / name).read_bytes() for name in ("ca.pem", "key.pem", "cert.pem")
        )
    except OSError as error:
        advice = "Run `cloche certs ca`, then `cloche certs server HOST`."
        raise ConfigError(f"`listen` needs {error.filename}. {advice}") from None
    credentials = grpc.ssl_server_credentials(
        [(key, certificate)], authority, require_client_auth=True
    )
    try:
        port = server.add_secure_port(address, credentials)
    except RuntimeError:
        advice = f"Check that it is free and is this host's, and the files in {home.server_certs}."
        raise ConfigError(f"{home.config}: cannot listen on {address}. {advice}") from None
    return f"{address.rpartition(':')[0]}:{port}"
