"""A worker, which is a process that runs jobs: `python -m steadfit.app.worker NAME FOLDER`.

It reads a line of JSON for each job, or to cancel the last one. It writes a line when it is ready,
lines on a job's progress, and one that ends the job. It exits when its input ends, so it cannot
outlive the server.
"""

import _thread
import json
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue
from types import FrameType
from typing import Any

from steadfit.app.actions.context import Context
from steadfit.app.actions.views import message_view
from steadfit.app.uploads import UploadStore
from steadfit.core.errors import FitWarning, SteadfitError
from steadfit.core.progress import Advance, use_display

# Seconds between attempts to interrupt a job, and between reports of progress.
_RETRY, _REPORT = 0.002, 0.1


class Cancelled(BaseException):
    pass


@dataclass
class Job:
    request: dict[str, Any]
    folder: str
    cancelled: bool = False
    #: Set once the job has ended or has been interrupted.
    finished: threading.Event = field(default_factory=threading.Event)


class Worker:
    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._uploads = name, UploadStore(folder)
        self._jobs: SimpleQueue[Job] = SimpleQueue()
        self._current: Job | None = None
        # Whatever a library prints must not pass for a reply.
        self._replies, self._writing = os.fdopen(os.dup(1), "w"), threading.Lock()
        os.dup2(2, 1)

    def run(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        threading.Thread(target=self._listen, daemon=True).start()
        warnings.simplefilter("ignore", FitWarning)  # The page shows the findings themselves.
        actions = import_module(f"steadfit.app.actions.{self._name}")
        if hasattr(actions, "precompile"):
            actions.precompile()
        self._send({"state": "ready"})
        while True:
            job = self._current = self._jobs.get()
            report = self._answer(actions.ACTIONS, job)
            job.finished.set()
            self._send(report)

    def _answer(self, actions: dict[str, Any], job: Job) -> dict[str, Any]:
        context = Context(self._uploads, Path(job.folder))
        try:
            with use_display(self._progress):
                result = actions[job.request["action"]](job.request, context)
        except Cancelled:
            return {"state": "cancelled"}
        except SteadfitError as error:
            return {
                "state": "refused",
                "error": context.refusal_view(error),
                "known": context.known,
            }
        except MemoryError:
            return {"state": "failed", "error": message_view("There is not enough memory.")}
        except Exception as error:
            traceback.print_exc()
            text = f"Steadfit failed ({type(error).__name__}). The terminal has the details."
            return {"state": "failed", "error": message_view(text)}
        return {"state": "done", "result": result, "known": context.known}

    def _listen(self) -> None:
        # With sys.stdin, this thread would hold its lock when the interpreter shuts down.
        for message in map(json.loads, os.fdopen(os.dup(0), "rb")):
            if "request" in message:
                self._jobs.put(last := Job(**message))
            else:
                last.cancelled = True
                threading.Thread(target=_interrupt_until_finished, args=[last], daemon=True).start()
        os._exit(0)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        job = self._current
        if job and job.cancelled and not job.finished.is_set() and _can_stop_at(frame):
            job.finished.set()
            raise Cancelled

    @contextmanager
    def _progress(self, description: str, total: float | None) -> Iterator[Advance]:
        done, said, doing = 0.0, 0.0, description

        def advance(amount: float, status: str | None = None) -> None:
            nonlocal done, said, doing
            done, doing = done + amount, f"{description}: {status}" if status else doing
            if time.monotonic() - said > _REPORT:
                said, share = time.monotonic(), float(done / total) if total else None
                self._send({"state": "running", "doing": doing, "share": share})

        advance(0)
        yield advance

    def _send(self, report: dict[str, Any]) -> None:
        line = json.dumps(report, allow_nan=False)
        with self._writing:
            try:
                print(line, file=self._replies, flush=True)
            except BrokenPipeError:
                os._exit(0)


def _interrupt_until_finished(job: Job) -> None:
    while not job.finished.wait(_RETRY):
        _thread.interrupt_main()


def _can_stop_at(frame: FrameType | None) -> bool:
    """Return whether a job may stop here: in a model's code, outside any import or compilation."""
    modules = [one.f_globals.get("__name__", "") for one, _ in traceback.walk_stack(frame)]
    busy = any(module.startswith(("importlib", "numba", "matplotlib")) for module in modules)
    # An interrupt that comes while a kernel runs is handled in the kernel's wrapper.
    if frame is not None and frame.f_code.co_qualname == "kernel.<locals>.run":
        del modules[0]
    return not busy and modules[0].startswith(("steadfit.formula", "steadfit.mixture"))


if __name__ == "__main__":
    Worker(sys.argv[1], Path(sys.argv[2])).run()
