"""Several guests behind one `sheaf gateway`."""

import socket
from contextlib import ExitStack

from harness import MIB, PORT
from kernel import family_of
from lab.site import SERVER
from payload import background, random_bytes, receive_all, send_and_end

TCP, UDP = socket.SOCK_STREAM, socket.SOCK_DGRAM


class Crowd(ExitStack):
    """A gateway whose guests are Linux on TAP devices."""

    def __init__(self, site):
        super().__init__()
        self.site = site
        self.stderr = ""

    def start(self, options="", mtus=(1500, 1500), extras=("", ""), **how):
        self.site.taps(len(mtus))
        for number, (mtu, extra) in enumerate(zip(mtus, extras)):
            options += f" --link tap:tap{number},mtu={mtu}{extra}"
        self.gateway = self.site.gateway(options, **how)
        return [self.site.tap_guest(number, mtu) for number, mtu in enumerate(mtus)]

    def open(self, where, address=SERVER, kind=TCP):
        return self.enter_context(where.socket(family_of(address), kind))

    def serve(self, where, address=SERVER, kind=TCP, port=PORT):
        server = self.open(where, address, kind)
        server.bind((address, port))
        if kind == TCP:
            server.listen(socket.SOMAXCONN)
        return server

    def connect(self, where, listener, to=None):
        to = to or listener.getsockname()
        client = self.open(where, to[0])
        client.connect(to)
        server = self.enter_context(listener.accept()[0])
        server.settimeout(listener.gettimeout())
        return client, server


def cross(client, server, size=4 * MIB):
    data = random_bytes(size)
    for sender, receiver in ((client, server), (server, client)):
        sent = background(send_and_end, sender, data)
        assert receive_all(receiver) == data
        sent()
