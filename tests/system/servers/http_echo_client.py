"""http_echo_client.py HOST PORT CONNECTIONS REQUESTS BYTES

Posts random bodies on all connections at once, and checks that each comes back.
Prints the values of the header Worker."""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from http.client import HTTPConnection

port, connections, requests, size = map(int, sys.argv[2:])


def post(seed):
    source, workers = random.Random(seed), set()
    with closing(HTTPConnection(sys.argv[1], port)) as connection:
        for _ in range(requests):
            body = source.randbytes(size)
            connection.request("POST", "/", body)
            response = connection.getresponse()
            assert response.status == 200 and response.read() == body
            workers.add(response.headers["Worker"])
    return workers


with ThreadPoolExecutor(connections) as pool:
    print(*set().union(*pool.map(post, range(connections))))
