"""A bad link between MQTT clients and a broker, both on loopback."""

import socket
import threading
from contextlib import suppress

from tests.support import programs

_PUBLISH = 3


def _packets(stream):
    while head := stream.read(1):
        length, shift = 0, 0
        while byte := stream.read(1):
            head += byte
            length, shift = length | (byte[0] & 0x7F) << shift, shift + 7
            if byte[0] < 0x80:
                break
        yield head + stream.read(length)


class Relay:
    """Clients connect to `url`. Each message is passed on `copies` times, and so is lost if that is 0."""

    def __init__(self, broker_port):
        self._broker = ("127.0.0.1", broker_port)
        self._listener = socket.create_server(("127.0.0.1", programs.free_port()))
        self.url = f"mqtt://127.0.0.1:{self._listener.getsockname()[1]}"
        self.copies = 1
        self.messages = []
        """Every message that has come, with the socket for which it was meant."""
        self.connections = 0
        self._sockets = []
        self._sending = threading.Lock()

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def cut(self):
        """Break every connection. New ones are accepted."""
        while self._sockets:
            with suppress(OSError), self._sockets.pop() as end:
                end.shutdown(socket.SHUT_RDWR)

    def play_back(self):
        """Deliver every message so far once more, in order."""
        for target, packet in list(self.messages):
            with suppress(OSError), self._sending:
                target.sendall(packet)

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    broker = socket.create_connection(self._broker)
                except OSError:
                    client.close()
                    continue
                self._sockets += [client, broker]
                self.connections += 1
                for pair in ((client, broker), (broker, client)):
                    threading.Thread(target=self._pass_on, args=pair, daemon=True).start()

    def _pass_on(self, source, target):
        with suppress(OSError), source.makefile("rb") as stream:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for packet in _packets(stream):
                is_message = packet[0] >> 4 == _PUBLISH
                with self._sending:
                    target.sendall(packet * (self.copies if is_message else 1))
                if is_message:
                    self.messages.append((target, packet))
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
