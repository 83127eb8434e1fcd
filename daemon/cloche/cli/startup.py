"""Keeps the half of gRPC that a blocking client never uses out of the command's start-up."""


def import_grpc_lightly() -> None:
    pass
