"""A TCP proxy on loopback whose traffic can be cut."""

import socket
import threading
from contextlib import suppress


class Proxy:
    """While `flowing` is clear, bytes wait and nothing is refused, as when a cable is pulled.

    What waited is delivered afterwards, however stale, which is the harder case.
    """

    def __init__(self, target_port, flowing):
        self._target, self._flowing = ("127.0.0.1", target_port), flowing
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.address = f"127.0.0.1:{self._listener.getsockname()[1]}"
        _spawn(self._accept)

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                _spawn(self._connect, self._listener.accept()[0])

    def _connect(self, client):
        self._flowing.wait()
        with client, suppress(OSError), socket.create_connection(self._target) as server:
            back = _spawn(self._pump, server, client)
            self._pump(client, server)
            back.join()

    def _pump(self, source, sink):
        with suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 16):
                self._flowing.wait()
                sink.sendall(data)
        self._flowing.wait()
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)


def _spawn(work, *arguments):
    thread = threading.Thread(target=work, args=arguments, daemon=True)
    thread.start()
    return thread
