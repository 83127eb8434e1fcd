"""A small agent runtime that keeps its own ledger, and may be killed at any point.

Usage: python runtime.py DATABASE CHECKOUT TASK

It tests CHECKOUT once for TASK, however often it is run, and prints the verdict.
"""

import sqlite3
import sys
import uuid
from contextlib import closing

import cloche
from cloche.client.blocking import Client
from cloche.v1.result_pb2 import Verdict
from cloche.v1.service_pb2 import DispatchRequest, Pins

SCHEMA = """
CREATE TABLE IF NOT EXISTS tasks (name TEXT PRIMARY KEY, request BLOB NOT NULL);
CREATE TABLE IF NOT EXISTS results (
    sequence INTEGER PRIMARY KEY, operation_id TEXT NOT NULL, verdict TEXT, receipt TEXT,
    digest TEXT
);
"""


def plan(database: sqlite3.Connection, client: Client, checkout: str, task: str) -> DispatchRequest:
    """The task's request. It is stored before it is sent, so that a restart sends the same one."""
    query = "SELECT request FROM tasks WHERE name = ?"
    if not database.execute(query, [task]).fetchone():
        request = client.request(checkout, request_id=str(uuid.uuid4()))
        world = client.accept_world(
            workspace=request.workspace, global_ignore=request.global_ignore
        )
        # Exactly the source that was accepted is tested, whatever the checkout holds by then.
        request.use_accepted_world = True
        request.pins.CopyFrom(Pins(epoch=world.epoch, world_digest=world.world_digest))
        with database:
            row = [task, request.SerializeToString()]
            database.execute("INSERT OR IGNORE INTO tasks VALUES (?, ?)", row)
    return DispatchRequest.FromString(database.execute(query, [task]).fetchone()[0])


def mirror(database: sqlite3.Connection, client: Client, operation_id: str) -> str:
    """Copy results until this operation's is in. A row holds its cursor, so none comes twice."""
    query = "SELECT verdict FROM results WHERE operation_id = ?"
    last = "SELECT sequence, digest FROM results ORDER BY sequence DESC LIMIT 1"
    cursor, digest = database.execute(last).fetchone() or (0, "")
    # With the digest, the daemon refuses to go on if its ledger has been restored or replaced.
    with closing(client.watch_ledger(cursor, cursor_digest=digest)) as replies:
        while not (found := database.execute(query, [operation_id]).fetchone()):
            reply = next(replies)
            event = reply.event
            if event.HasField("settled"):
                settled = event.settled
                verdict = Verdict.Name(settled.result.verdict)
                row = [event.sequence, settled.operation_id, verdict, settled.receipt, reply.digest]
                with database:
                    database.execute("INSERT OR IGNORE INTO results VALUES (?, ?, ?, ?, ?)", row)
    return str(found[0])


def main(path: str, checkout: str, task: str) -> None:
    with closing(sqlite3.connect(path)) as database, cloche.connect() as client:
        database.executescript(SCHEMA)
        request = plan(database, client, checkout, task)
        operation_id = client.submit(request).operation_id
        print(task, operation_id, mirror(database, client, operation_id))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (cloche.Refusal, cloche.Unavailable) as error:
        sys.exit(str(error))
