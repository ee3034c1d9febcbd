"""A gRPC call over a bare socket, for a client that stops halfway or never reads its reply."""

import socket
import struct

_DATA, _HEADERS, _RESET, _SETTINGS, _PING, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 6, 7, 8
_ACK = _END_STREAM = 1
_END_HEADERS = 4
_INITIAL_WINDOW_SETTING = 4
_FIRST_WINDOW, _FRAME_BYTES = 65535, 16384


class BareCall:
    """One HTTP/2 connection with one stream. It never opens its window for the reply."""

    def __init__(self, address: str, method: str) -> None:
        host, _, port = address.rpartition(":")
        self._socket = socket.create_connection((host, int(port)), timeout=60)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._input = self._socket.makefile("rb")
        self._windows = [_FIRST_WINDOW, _FIRST_WINDOW]  # of the connection, and of the stream
        self._initial_window = _FIRST_WINDOW
        self._awaits_pong = False
        self.is_answered = self.is_cut_off = False
        self._socket.sendall(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self._write(_SETTINGS, 0, 0)
        headers = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "x"}
        headers |= {"content-type": "application/grpc", "te": "trailers"}
        literals = (f"\0{len(k):c}{k}{len(v):c}{v}".encode() for k, v in headers.items())
        self._write(_HEADERS, _END_HEADERS, 1, b"".join(literals))

    def close(self) -> None:
        self._input.close()
        self._socket.close()

    def send(self, message: bytes, withheld_bytes: int = 0) -> None:
        """Returns early if the server ends the call."""
        framed = struct.pack(">BI", 0, len(message)) + message
        rest = memoryview(framed)[: len(framed) - withheld_bytes]
        try:
            while rest and not self.is_cut_off:
                if (size := min(*self._windows, _FRAME_BYTES, len(rest))) <= 0:
                    self.read_frame()
                    continue
                is_last = size == len(rest) and not withheld_bytes
                self._write(_DATA, _END_STREAM if is_last else 0, 1, rest[:size])
                self._windows = [window - size for window in self._windows]
                rest = rest[size:]
        except ConnectionError:
            self.is_cut_off = True

    def is_open(self) -> bool:
        """Asks with a ping, which the server answers after all that was sent before."""
        try:
            self._write(_PING, 0, 0, bytes(8))
            self._awaits_pong = True
            while self._awaits_pong and not self.is_cut_off:
                self.read_frame()
        except ConnectionError:
            self.is_cut_off = True
        return not self.is_cut_off

    def read_frame(self) -> None:
        if len(head := self._input.read(9)) < 9:
            self.is_cut_off = True
            return
        kind, flags, stream = struct.unpack(">BBI", head[3:])
        body = self._input.read(int.from_bytes(head[:3]))
        if kind == _WINDOW_UPDATE:
            self._windows[stream] += int.from_bytes(body)
        elif kind == _SETTINGS and not flags & _ACK:
            window = dict(struct.iter_unpack(">HI", body)).get(_INITIAL_WINDOW_SETTING)
            if window is not None:
                self._windows[1] += window - self._initial_window
                self._initial_window = window
            self._write(_SETTINGS, _ACK, 0)
        elif kind == _PING and flags & _ACK:
            self._awaits_pong = False
        elif kind == _PING:
            self._write(_PING, _ACK, 0, body)
        self.is_answered |= kind == _DATA
        self.is_cut_off |= kind in (_RESET, _GO_AWAY) or (
            kind == _HEADERS and bool(flags & _END_STREAM)
        )

    def _write(self, kind: int, flags: int, stream: int, body: bytes | memoryview = b"") -> None:
        self._socket.sendall(
            len(body).to_bytes(3) + struct.pack(">BBI", kind, flags, stream) + body
        )
