"""Ports that stay ours, so that parallel tests never meet on one."""

import socket
from contextlib import contextmanager

HOST = "127.0.0.1"


@contextmanager
def reserved_port(number=0):
    """Keep a port from other tests and from outgoing connections, even while its server is down.

    The holder never listens, so a server that sets SO_REUSEADDR can bind beside it.
    """
    with socket.socket() as holder:
        holder.bind(("", number))  # BSD shares a port only between different addresses.
        # Set after binding, so that reserving a port that is already reserved fails.
        holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        yield holder.getsockname()[1]
