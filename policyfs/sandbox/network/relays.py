"""Carries connections from one socket to another, with a thread for each direction."""

import contextlib
import errno
import socket
import struct
import threading
import time
from collections.abc import Callable

CHUNK = 1 << 16
_MAX_CONNECTIONS = 1000  # of one listener; more of them wait
_RESET_ON_CLOSE = struct.pack("ii", 1, 0)


def in_background(function: Callable[..., object], *arguments: object) -> threading.Thread:
    thread = threading.Thread(target=function, args=arguments, daemon=True)
    thread.start()
    return thread


def serve(listener: socket.socket, handle: Callable[[socket.socket], None]) -> None:
    """Handles each connection in the background, until the listener is shut down."""
    room = threading.Semaphore(_MAX_CONNECTIONS)

    def handle_one(client: socket.socket) -> None:
        with client:
            try:
                handle(client)
            except OSError:  # a plain close would look like a complete, empty answer
                client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, _RESET_ON_CLOSE)
            finally:
                room.release()

    def accept_all() -> None:
        with listener:
            while room.acquire():
                try:
                    in_background(handle_one, listener.accept()[0])
                except (OSError, RuntimeError) as error:
                    if isinstance(error, OSError) and error.errno == errno.EINVAL:
                        return
                    room.release()
                    time.sleep(0.1)  # out of descriptors or threads, until a connection ends

    listener.listen(socket.SOMAXCONN)
    in_background(accept_all)


def join(client: socket.socket, server: socket.socket) -> None:
    """Returns when both directions have ended. Raises OSError if the server's broke off."""
    for each in (client, server):
        each.settimeout(None)
        each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
    sending = in_background(_send, client, server)
    try:
        copy(server, client)
    except OSError:
        wake_reader(client)
        raise
    finally:
        sending.join()


def _send(client: socket.socket, server: socket.socket) -> None:
    try:
        copy(client, server)
    except OSError:
        wake_reader(server)


def wake_reader(connection: socket.socket) -> None:
    with contextlib.suppress(OSError):
        connection.shutdown(socket.SHUT_RD)


def copy(source: socket.socket, sink: socket.socket) -> None:
    while data := source.recv(CHUNK):
        sink.sendall(data)
    sink.shutdown(socket.SHUT_WR)
