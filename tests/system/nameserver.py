"""A name server that does as a test says, and the DNS messages to talk to one."""

import selectors
import socket
import struct
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from kernel import family_of

A, CNAME, TXT, AAAA, OPT = 1, 5, 16, 28, 41
SERVFAIL, NXDOMAIN, REFUSED = 2, 3, 5
TRUNCATED = 0x200


def encode(name):
    labels = name.encode().split(b".") if isinstance(name, str) else name
    return b"".join(bytes([len(label)]) + label for label in labels) + b"\0"


def query(name, kind=A, serial=1):
    header = struct.pack("!6H", serial, 0x100, 1, 0, 0, 0)
    return header + encode(name) + struct.pack("!HH", kind, 1)


def framed(message):
    return struct.pack("!H", len(message)) + message


def read_framed(stream):
    """From a socket's file. Empty at the end."""
    return stream.read(int.from_bytes(stream.read(2), "big"))


def serial_of(message):
    return int.from_bytes(message[:2], "big")


def code_of(message):
    return message[3] & 0xF


def record(name, kind, data):
    return encode(name) + struct.pack("!HHIH", kind, 1, 0, len(data)) + data


def address(name, text):
    data = socket.inet_pton(family_of(text), text)
    return record(name, A if len(data) == 4 else AAAA, data)


def alias(name, target):
    return record(name, CNAME, encode(target))


@dataclass
class Question:
    name: str
    kind: int
    message: bytes
    port: int  # 0 over TCP
    send: Callable[[bytes], object]  # for a reply that comes later

    @classmethod
    def parse(cls, message, port, send):
        labels, at = [], 12
        while message[at]:
            labels.append(message[at + 1 :][: message[at]].decode("latin-1"))
            at += 1 + message[at]
        kind = serial_of(message[at + 1 :])
        return cls(".".join(labels), kind, message, port, send)

    def reply(self, answers=(), extras=(), code=0):
        end = 12 + len(self.name) + 2 + 4
        extras = [*extras, b"\0" + struct.pack("!HHIH", OPT, 1232, 0, 0)]
        records = b"".join([*answers, *extras])
        if self.port and end + len(records) > 1232:
            return self.reply(code=TRUNCATED)
        header = struct.pack("!5H", 0x8180 | code, 1, len(answers), 0, len(extras))
        return self.message[:2] + header + self.message[12:end] + records


def zone(addresses):
    """A `respond` that knows these names, each with a list of addresses, at TTL 0."""

    def respond(question):
        if question.name not in addresses:
            return question.reply(code=NXDOMAIN)
        family = {A: socket.AF_INET, AAAA: socket.AF_INET6}.get(question.kind)
        texts = [text for text in addresses[question.name] if family_of(text) == family]
        return question.reply([address(question.name, text) for text in texts])

    return respond


class NameServer:
    """Serves UDP and TCP. `respond` turns a Question into a reply, or None."""

    def __init__(self, namespace, respond, at="127.0.0.1", device=""):
        self.respond = respond
        self.questions = []
        self._selector = selectors.DefaultSelector()
        self._closing = False
        datagrams = namespace.socket(family_of(at), socket.SOCK_DGRAM)
        datagrams.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1 << 22)
        listener = namespace.socket(family_of(at))
        for made, serve in ((datagrams, self._receive), (listener, self._accept)):
            made.setsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, device.encode())
            made.bind((at, 53))
            self._selector.register(made, selectors.EVENT_READ, serve)
        listener.listen()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closing = True
        self._thread.join()
        for key in self._selector.get_map().values():
            key.fileobj.close()
        self._selector.close()

    @property
    def names(self):
        return {question.name for question in self.questions}

    def _serve(self):
        while not self._closing:
            for key, _ in self._selector.select(0.05):
                key.data(key.fileobj)

    def _answer(self, message, port, send):
        question = Question.parse(message, port, send)
        self.questions.append(question)
        if reply := self.respond(question):
            send(reply)

    def _receive(self, datagrams):
        message, client = datagrams.recvfrom(4096)

        def send(reply):
            with suppress(OSError):  # the client may have lost its address meanwhile
                datagrams.sendto(reply, client)

        self._answer(message, client[1], send)

    def _accept(self, listener):
        self._selector.register(listener.accept()[0], selectors.EVENT_READ, self._read)

    def _read(self, connection):
        try:
            length = int.from_bytes(connection.recv(2, socket.MSG_WAITALL), "big")
            if length:
                message = connection.recv(length, socket.MSG_WAITALL)
                self._answer(message, 0, lambda r: connection.sendall(framed(r)))
                return
        except ConnectionError:
            pass
        self._selector.unregister(connection)
        connection.close()


def dig(guest, arguments):
    """One try, with dig's usual timeout of 5 s."""
    return guest.inside.run(["dig", "+tries=1", *arguments.split()]).stdout


def lookup(guest, arguments):
    return dig(guest, f"+short {arguments}").split()
