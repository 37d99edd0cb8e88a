import http.client
import json
import os
import shlex
import subprocess
import sys
from contextlib import contextmanager
from urllib.parse import urlsplit

import pytest

COMMAND = [sys.executable, "-c", "from steadfit.cli.app import main; main()", "app"]


class Server:
    """A running `steadfit app`, and a client of it."""

    def __init__(self, process):
        self.process, self.address = process, process.stdout.readline().strip()
        self.port, self.root = urlsplit(self.address).port, urlsplit(self.address).path

    def send(self, path, body=None, method=None, headers=None):
        """The status and the body. A path that does not begin with "/" gets the token."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=60)
        method = method or ("GET" if body is None else "POST")
        path = path if path.startswith("/") else self.root + path
        try:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def json(self, path, body=None):
        status, answer = self.send(path, json.dumps(body) if isinstance(body, dict) else body)
        assert status == 200, answer
        return json.loads(answer)

    def finished(self, report):
        while report["state"] in ("waiting", "running"):
            report = self.json(f"api/jobs/{report['key']}")
        return report


@pytest.fixture(scope="session")
def running_app():
    @contextmanager
    def run(*arguments, **environment):
        command, variables = [*COMMAND, *map(str, arguments)], os.environ | environment
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=variables) as process:
            try:
                yield Server(process)
            finally:
                process.terminate()

    return run


@pytest.fixture
def run_copied(steadfit_command):
    """What a command from the page prints, with any further words."""

    def run(command, *more):
        program, *words = shlex.split(command)
        status, out, err = steadfit_command(*words, *more)
        assert (program, status) == ("steadfit", 0), err
        return out

    return run
