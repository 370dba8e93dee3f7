"""Connections on which a test writes the bytes itself, to be a client that stalls or stops reading."""

import http.client
import socket
import struct

from serving import PATIENCE, SERVICE, HttpReply


def head(length=None, line="POST /embed HTTP/1.1", **headers):
    headers = {"Host": "test", **({} if length is None else {"Content-Length": length}), **headers}
    lines = [line, *(f"{name.replace('_', '-')}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode()


class Wire:
    def __init__(self, server, *parts):
        host, port = server.url.removeprefix("http://").rsplit(":", 1)
        self.socket = socket.create_connection((host, int(port)), PATIENCE)
        self.file = self.socket.makefile("rb")
        self.send(*parts)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.file.close()
        self.socket.close()

    def send(self, *parts):
        self.socket.sendall(b"".join(parts))

    def reply(self, has_body=True):
        status = int(self.file.readline().split()[1])
        headers = http.client.parse_headers(self.file)
        return HttpReply(status, headers, self.file.read(int(headers.get("Content-Length", 0)) * has_body))

    def is_closed(self):
        return self.file.read() == b""


class GrpcWire(Wire):
    """Begins one call, and gives the server no room for a reply unless `window` does."""

    DATA, HEADERS, RESET, SETTINGS, PING, GO_AWAY = 0, 1, 3, 4, 6, 7

    def __init__(self, server, message, *, sent=None, window=65535, method=f"/{SERVICE}/Embed"):
        """Only the first `sent` bytes of `message` go."""
        super().__init__(server, b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n")
        self.frame(self.SETTINGS, 0, 0, struct.pack(">HI", 4, window))
        fields = {":method": "POST", ":scheme": "http", ":path": method, ":authority": "test"}
        fields |= {"content-type": "application/grpc", "te": "trailers"}
        block = "".join(f"\0{chr(len(name))}{name}{chr(len(value))}{value}" for name, value in fields.items())
        self.frame(self.HEADERS, 4, 1, block.encode())
        self.frame(self.DATA, 0, 1, struct.pack(">BI", 0, len(message)) + message[:sent])

    def frame(self, kind, flags, stream, payload=b""):
        self.send(len(payload).to_bytes(3, "big"), struct.pack(">BBI", kind, flags, stream), payload)

    def frames(self):
        """Each one's kind and payload. It answers settings and pings, as a client that is still there."""
        while start := self.file.read(9):
            kind, flags, payload = start[3], start[4], self.file.read(int.from_bytes(start[:3], "big"))
            if kind in (self.SETTINGS, self.PING) and not flags:
                self.frame(kind, 1, 0, payload if kind == self.PING else b"")
            yield kind, payload
