"""Cameras on loopback. Each connection plays the next act of a script, and the last act repeats."""

import re
import socket
import struct
import time
from contextlib import suppress
from fractions import Fraction
from functools import cache
from io import BytesIO
from socketserver import StreamRequestHandler, ThreadingTCPServer
from threading import Event, Thread

import av
from PIL import Image

from tests.samples import scene

RATE = 50
LOGIN = b"Basic bWU6czNjcmV0"  # me:s3cret


class Server(ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, *acts):
        super().__init__(("127.0.0.1", 0), _Connection)
        self.acts, self.closed, self.open_connections = list(acts), Event(), set()
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def url(self, path="/live", scheme="http", login=""):
        return f"{scheme}://{login}127.0.0.1:{self.server_address[1]}{path}"

    def __exit__(self, *_):
        self.closed.set()
        self.shutdown()
        self.server_close()


class _Connection(StreamRequestHandler):
    def handle(self):
        head = self.read_head()
        if b"/private" in head and LOGIN not in head:
            self.answer(b"401 Unauthorized", b'WWW-Authenticate: Basic realm="test"', b"Content-Length: 0")
            return
        acts = self.server.acts
        self.server.open_connections.add(self)
        with suppress(OSError):
            (acts.pop(0) if len(acts) > 1 else acts[0])(self, head)
        self.server.open_connections.discard(self)

    def read_head(self):
        head = b""
        while (line := self.rfile.readline()).strip():
            head += line
        return head

    def answer(self, status, *headers, protocol=b"HTTP/1.0"):
        self.wfile.write(b"\r\n".join([protocol + b" " + status, *headers, b"", b""]))

    def paced(self, count):
        """Frame numbers, in real time."""
        began = time.monotonic()
        for number in range(count):
            if self.server.closed.wait(max(began + number / RATE - time.monotonic(), 0)):
                return
            yield number

    def end(self, how):
        if how == "stall":
            self.server.closed.wait()
        elif how == "reset":
            self.request.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            self.rfile.close()
            self.request.close()


def refuse(connection, _):
    connection.answer(b"503 Service Unavailable", b"Content-Length: 0")


def file(data, sized=True):
    def act(connection, _):
        connection.answer(b"200 OK", *[b"Content-Length: %d" % len(data)] * sized)
        connection.wfile.write(data)

    return act


def mjpeg(frames=10**6, then="hang up", pixels=None):
    picture = BytesIO()
    Image.fromarray(scene() if pixels is None else pixels).save(picture, "JPEG")
    data = picture.getvalue()
    part = b"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(data), data)

    def act(connection, _):
        connection.answer(b"200 OK", b"Content-Type: multipart/x-mixed-replace; boundary=frame")
        for _ in connection.paced(frames):
            connection.wfile.write(part)
        connection.end(then)

    return act


_SDP = (
    b"v=0\r\ns=camera\r\nc=IN IP4 127.0.0.1\r\nt=0 0\r\n"
    b"m=video 0 RTP/AVP 96\r\na=rtpmap:96 H264/90000\r\na=fmtp:96 packetization-mode=1\r\na=control:video\r\n"
    b"m=audio 0 RTP/AVP 0\r\na=control:audio\r\n"
)
_MU_LAW_TONE = bytes([0x90] * 10 + [0x10] * 10)  # a square wave of 400 Hz


def rtsp(frames=10**6, then="hang up"):
    """H.264 and G.711, interleaved on the connection as RFC 2326 has it."""

    def act(connection, head):
        while head:
            method, headers = head.split()[0], [re.search(rb"CSeq: \d+", head)[0], b"Session: 1"]
            body = _SDP if method == b"DESCRIBE" else b""
            if method == b"SETUP":
                headers.append(b"Transport: RTP/AVP/TCP;unicast;" + re.search(rb"interleaved=\S+", head)[0])
            connection.answer(b"200 OK", *headers, b"Content-Length: %d" % len(body), protocol=b"RTSP/1.0")
            connection.wfile.write(body)
            if method == b"PLAY":
                _send_rtp(connection, frames)
                connection.end(then)
                return
            head = connection.read_head()

    return act


def _send_rtp(connection, frames):
    def send(channel, kind, sequence, timestamp, payload):
        packet = struct.pack(">BBHII", 0x80, kind, sequence % 65536, timestamp, channel + 1) + payload
        connection.wfile.write(b"$" + struct.pack(">BH", channel, len(packet)) + packet)

    units, samples = _key_frame(), 8000 // RATE
    for number in connection.paced(frames):
        for index, unit in enumerate(units):
            marker = 0x80 if index == len(units) - 1 else 0
            send(0, 96 | marker, number * len(units) + index, number * 90_000 // RATE, unit)
        send(2, 0, number, number * samples, _MU_LAW_TONE * (samples // len(_MU_LAW_TONE)))


@cache
def _key_frame():
    """Its NAL units."""
    encoder = av.CodecContext.create("libx264", "w")
    encoder.height, encoder.width, _ = scene().shape
    encoder.pix_fmt, encoder.time_base, encoder.framerate = "yuv420p", Fraction(1, RATE), RATE
    encoder.options = {"preset": "ultrafast"}
    (packet,) = encoder.encode(av.VideoFrame.from_ndarray(scene(), "rgb24")) + encoder.encode(None)
    return re.split(b"\0?\0\0\1", bytes(packet))[1:]
