"""For gunicorn: answers each request with the worker's pid and the request's body."""

import os


def application(environ, start_response):
    body = environ["wsgi.input"].read()
    headers = [("Worker", str(os.getpid())), ("Content-Length", str(len(body)))]
    start_response("200 OK", headers)
    return [body]
