"""One host of the soak test: it opens and accepts connections, and checks every byte.

It reads orders from stdin and reports to stdout, one JSON object a line. A flow is a
connection on which each end sends a known stream, shuts its side and reads to the end.
"""

import asyncio
import json
import os
import random
import socket
import struct
import sys

HEADER_SIZE = 256
CHUNK = 1 << 16
SLOW_CHUNK, SLOW_PAUSE = 1 << 13, 0.05
# A prime, so that losing or repeating a block of any usual size shows.
PERIOD = 1_000_003
PATTERN = memoryview(random.Random(0).randbytes(PERIOD) * 2)


def stream(flow, role, offset, length):
    start = (flow["id"] * 7919 + (role == "client") * 104729 + offset) % PERIOD
    return PATTERN[start : start + length]


def report(**fields):
    print(json.dumps(fields), flush=True)


def reset_on_close(connection, resets):
    linger = struct.pack("ii", resets, 0)
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, linger)


class Endpoint:
    def __init__(self):
        self.loop = asyncio.get_running_loop()
        self.tasks = set()
        self.released = asyncio.Event()
        self.released_below = 0  # flows with a lower id read at full speed

    def start(self, coroutine):
        task = self.loop.create_task(coroutine)
        self.tasks.add(task)
        task.add_done_callback(self.tasks.discard)

    async def send(self, connection, flow, role):
        length = flow[role]["sends"]
        for offset in range(0, length, CHUNK):
            chunk = stream(flow, role, offset, min(CHUNK, length - offset))
            await self.loop.sock_sendall(connection, chunk)
            await asyncio.sleep(0)
        connection.shutdown(socket.SHUT_WR)

    async def next_read_size(self, flow, role, offset):
        """Waits for as long as this reader is meant to."""
        habit = flow[role]
        while habit["reads"] == "stalled" and offset >= habit["until"]:
            if flow["id"] < self.released_below:
                break
            await self.released.wait()
        if habit["reads"] == "slow" and flow["id"] >= self.released_below:
            await asyncio.sleep(SLOW_PAUSE)
            return SLOW_CHUNK
        await asyncio.sleep(0)
        return CHUNK

    async def receive(self, connection, flow, role):
        peer = "server" if role == "client" else "client"
        offset = 0
        while True:
            size = await self.next_read_size(flow, role, offset)
            data = await self.loop.sock_recv(connection, size)
            if not data:
                break
            if data != stream(flow, peer, offset, len(data)).tobytes():
                return f"wrong bytes after {offset}"
            offset += len(data)
        return "whole" if offset == flow[peer]["sends"] else f"a clean end at {offset}"

    async def exchange(self, connection, flow, role):
        """Linux tells a reset once: if the writer is told, the reader sees an end."""
        sent, received = await asyncio.gather(
            self.send(connection, flow, role),
            self.receive(connection, flow, role),
            return_exceptions=True,
        )
        if isinstance(received, str) and received.startswith("wrong"):
            return received
        error = sent or (None if isinstance(received, str) else received)
        if error:
            return "reset" if isinstance(error, OSError) else repr(error)
        reset_on_close(connection, False)
        return received

    async def serve(self, connection):
        with connection:
            reset_on_close(connection, True)
            header = b""
            try:
                while more := await self.loop.sock_recv(
                    connection, HEADER_SIZE - len(header)
                ):
                    header += more
                    if len(header) == HEADER_SIZE:
                        break
            except ConnectionResetError:
                return
            flow = json.loads(header)
            report(id=flow["id"], role="server", outcome="open")
            outcome = await self.exchange(connection, flow, "server")
        report(id=flow["id"], role="server", outcome=outcome)

    async def accept(self, listener):
        while True:
            self.start(self.serve((await self.loop.sock_accept(listener))[0]))

    async def dial(self, connection, flow, address):
        connection.setblocking(False)
        await self.loop.sock_connect(connection, tuple(address))
        header = json.dumps(flow).encode().ljust(HEADER_SIZE)
        await self.loop.sock_sendall(connection, header)

    async def connect(self, flow, address):
        with socket.socket(family_of(address)) as connection:
            # A killed process would otherwise end its cut streams cleanly, as on Linux.
            reset_on_close(connection, True)
            try:
                await self.dial(connection, flow, address)
                outcome = await self.exchange(connection, flow, "client")
            except OSError:
                outcome = "reset"
        report(id=flow["id"], role="client", outcome=outcome)

    async def write_and_exit(self, flow, address):
        connection = socket.socket(family_of(address))
        await self.dial(connection, flow, address)
        await self.send(connection, flow, "client")
        os._exit(0)

    def obey(self, order):
        if "release" in order:
            self.released_below = order["release"]
            self.released.set()
            self.released.clear()
        else:
            action = self.write_and_exit if order["exit"] else self.connect
            self.start(action(order["flow"], order["address"]))


def family_of(address):
    return socket.AF_INET6 if ":" in address[0] else socket.AF_INET


async def main(port):
    endpoint = Endpoint()
    for address in (("0.0.0.0", port), ("::", port)):
        listener = socket.create_server(address, family=family_of(address), backlog=512)
        listener.setblocking(False)
        endpoint.start(endpoint.accept(listener))
    orders = asyncio.StreamReader()
    await endpoint.loop.connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(orders), sys.stdin
    )
    report(ready=True)
    while line := await orders.readline():
        endpoint.obey(json.loads(line))
    os._exit(0)


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1])))
