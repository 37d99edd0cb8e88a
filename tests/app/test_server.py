"""The server as its own page, and anyone else, finds it."""

import io
import json
import signal
import socket
import zipfile

import numpy as np
import pandas as pd
import psutil
import pytest

from steadfit.app.jobs import MAX_JOBS
from steadfit.app.uploads import MAX_SETTINGS, MAX_UPLOAD

TABLE = b"x,y\n1,2.1\n2,3.9\n3,6.2\n4,7.9\n"
PATHS = ["", "main.js", "plotly.min.js", "examples/assay.csv", "api/opening"]


@pytest.fixture(scope="module")
def server(running_app):
    with running_app("--no-browser") as server:
        yield server


def job(worker, slot, **request):
    return {"worker": worker, "slot": slot, "request": request}


def uploaded(server, content):
    return server.json("api/tables", content) | {"name": "table.csv"}


def fit(source, text, slot="fit"):
    settings = {"text": text, "parameters": {}}
    return job("formula", slot, action="fit", source=source, settings=settings)


def zipped(entries):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, data in entries.items():
            archive.writestr(name, data)
    return content.getvalue()


def test_it_listens_on_the_loopback_address_only(server):
    sockets = psutil.Process(server.process.pid).net_connections()
    assert {one.laddr.ip for one in sockets if one.status == "LISTEN"} == {"127.0.0.1"}


@pytest.mark.parametrize("path", PATHS)
def test_nothing_is_served_without_the_token(server, path):
    assert server.send(path)[0] == 200
    for prefix in ("/", "/wrong/", server.root[:-2] + "/", server.root[:-1] + "x/"):
        status, body = server.send(prefix + path)
        assert status == 403
        assert server.root.strip("/").encode() not in body


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "example.org"},
        {"Host": "example.org:{port}", "Origin": "http://example.org:{port}"},
        {"Host": "127.0.0.1.example.org:{port}"},
        {"Origin": "https://example.org"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_token(server, headers):
    own = {"Origin": f"http://127.0.0.1:{server.port}"}
    foreign = {name: value.format(port=server.port) for name, value in headers.items()}
    assert server.send("api/tables", TABLE, headers=own)[0] == 200
    assert server.send("api/tables", TABLE, headers=foreign)[0] == 403


@pytest.mark.parametrize(
    ("path", "limit"),
    [("api/tables", MAX_UPLOAD), ("api/work/open", MAX_UPLOAD), ("api/jobs", MAX_SETTINGS)],
)
def test_an_oversized_body_is_refused_before_it_is_sent(server, path, limit):
    assert server.send(path, b"", headers={"Content-Length": str(limit + 1)})[0] == 413


def test_a_body_that_does_not_declare_its_size_is_cut_off(server):
    assert server.send("api/jobs", iter([b" " * (MAX_SETTINGS + 1)]))[0] == 413


@pytest.mark.parametrize("body", [b"{", b"[]", b'{"slot": 1}', b"[" * 100_000])
def test_a_malformed_job_is_refused(server, body):
    assert server.send("api/jobs", body)[0] == 400


def test_no_path_in_a_request_is_read(server, tmp_path):
    (private := tmp_path / "private.csv").write_bytes(b"secret,b\n1,2\n3,4\n")
    for path in ("../routes.py", "%2e%2e/routes.py", f"examples/{private}"):
        assert server.send(path)[0] == 404

    def described(source):
        asked = job("tables", "table", action="describe", source=source)
        return server.finished(server.json("api/jobs", asked))

    assert described({"table": str(private), "name": "a.csv"})["state"] == "refused"
    named = described(uploaded(server, TABLE) | {"name": str(private)})
    assert [column["name"] for column in named["result"]["columns"]] == ["x", "y"]
    work = json.dumps({"state": {}, "tables": [str(private)]})
    assert server.send("api/work/save", work)[0] == 422


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: TABLE, "damaged"),
        (lambda: zipped({"work.json": "[]"}), "damaged"),
        (lambda: zipped({"work.json": '{"format": 3}'}), "newer Steadfit"),
        (lambda: zipped({"work.json": "{}", "0" * 64: bytes(MAX_UPLOAD)}), "limit of 128 MB"),
    ],
)
def test_work_that_cannot_be_opened_says_why(server, make, words):
    status, message = server.send("api/work/open", make())
    assert status == 422
    assert words in message.decode()


@pytest.mark.slow
def test_a_slow_fit_holds_up_no_table_and_gives_way_to_a_newer_one(server):
    noise = pd.DataFrame(np.random.default_rng(0).random((300_000, 2)), columns=["x", "y"])
    large, small = uploaded(server, noise.to_parquet()), uploaded(server, TABLE)
    server.finished(server.json("api/jobs", fit(small, "y = a*x")))
    workers = psutil.Process(server.process.pid).children()
    slow = server.json("api/jobs", fit(large, "y = " + " + ".join(["voigt(x)"] * 12)))
    rows = job("tables", "rows", action="rows", source=small, page=0)
    assert server.finished(server.json("api/jobs", rows))["result"]["rows"][0] == ["1", "2.1"]

    queued = [fit(small, f"y = a*x + {n}", slot=str(n)) for n in range(MAX_JOBS)]
    statuses = [server.send("api/jobs", json.dumps(one))[0] for one in queued]
    assert statuses == [200] * (MAX_JOBS - 1) + [429]
    assert server.json(f"api/jobs/{slow['key']}")["state"] == "running"

    newer = server.finished(server.json("api/jobs", fit(small, "y = a*x + b")))
    assert newer["result"]["summary"]["title"] == "y = a*x + b"
    assert server.json(f"api/jobs/{slow['key']}")["state"] == "cancelled"
    assert psutil.Process(server.process.pid).children() == workers, "it needed no restart"


@pytest.mark.slow
def test_a_worker_that_dies_is_replaced(server):
    workers = psutil.Process(server.process.pid).children()
    (reader,) = (one for one in workers if "tables" in one.cmdline())
    reader.kill()
    psutil.wait_procs([reader], timeout=10)
    asked = job("tables", "table", action="describe", source=uploaded(server, TABLE + b"5,10\n"))
    assert server.finished(server.json("api/jobs", asked))["result"]["n_rows"] == 5


@pytest.mark.slow
@pytest.mark.parametrize("name", ["SIGINT", "SIGTERM", "SIGHUP", "SIGKILL"])
def test_stopping_leaves_no_process_behind(running_app, examples, tmp_path, name):
    with running_app(examples / "assay.csv", "--no-browser", TMPDIR=str(tmp_path)) as server:
        source = server.json("api/opening")["source"]
        server.json("api/jobs", job("training", "cluster", action="train", source=source))
        workers = psutil.Process(server.process.pid).children(recursive=True)
        server.process.send_signal(getattr(signal, name))
        status = server.process.wait(20)
    assert len(workers) == 3
    assert [one for one in workers if not has_ended(one)] == []
    assert name != "SIGINT" or status == 0
    assert name == "SIGKILL" or list(tmp_path.iterdir()) == []


def has_ended(process):
    """An orphan that has exited stays listed until the system collects it."""
    for _ in range(200):
        try:
            if process.status() == psutil.STATUS_ZOMBIE:
                return True
            process.wait(0.05)
        except psutil.TimeoutExpired:
            continue
        except psutil.NoSuchProcess:
            return True
    return False


def test_the_browser_is_given_the_address_that_is_printed(running_app):
    with running_app(BROWSER="echo opened %s") as server:
        assert server.process.stdout.readline().split() == ["opened", server.address]


def test_a_taken_port_and_a_missing_file_are_refused(steadfit_command, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        status, _, err = steadfit_command("app", "--port", taken.getsockname()[1])
    assert (status, "Leave out --port" in err) == (2, True)
    status, _, err = steadfit_command("app", tmp_path / "absent.csv")
    assert (status, "Cannot read" in err) == (2, True)
