"""A process that runs one lane's jobs: `python -m steadfit.app.worker LANE FOLDER`.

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
from steadfit.app.shelf import Shelf
from steadfit.core.errors import FitWarning, SteadfitError
from steadfit.core.progress import Advance, displayed_by

# Seconds between attempts to interrupt a job, and between reports of progress.
_RETRY, _REPORT = 0.002, 0.1


class Cancelled(BaseException):
    pass


@dataclass
class Order:
    request: dict[str, Any]
    folder: str
    unwanted: bool = False
    #: Set once the job has ended or has been interrupted.
    settled: threading.Event = field(default_factory=threading.Event)


class Worker:
    def __init__(self, lane: str, folder: Path) -> None:
        self._lane, self._shelf = lane, Shelf(folder)
        self._orders: SimpleQueue[Order] = SimpleQueue()
        self._current: Order | None = None
        # Whatever a library prints must not pass for a reply.
        self._replies, self._writing = os.fdopen(os.dup(1), "w"), threading.Lock()
        os.dup2(2, 1)

    def run(self) -> None:
        signal.signal(signal.SIGINT, self._interrupt)
        threading.Thread(target=self._listen, daemon=True).start()
        warnings.simplefilter("ignore", FitWarning)  # the page shows the findings themselves
        lane = import_module(f"steadfit.app.actions.{self._lane}")
        if hasattr(lane, "warm_up"):
            lane.warm_up()
        self._say({"state": "ready"})
        while True:
            order = self._current = self._orders.get()
            report = self._answer(lane.ACTIONS, order)
            order.settled.set()
            self._say(report)

    def _answer(self, actions: dict[str, Any], order: Order) -> dict[str, Any]:
        context = Context(self._shelf, Path(order.folder))
        try:
            with displayed_by(self._progress):
                result = actions[order.request["action"]](order.request, context)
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
        # Not sys.stdin, whose lock this thread would hold when the interpreter shuts down.
        for message in map(json.loads, os.fdopen(os.dup(0), "rb")):
            if "request" in message:
                self._orders.put(last := Order(**message))
            else:
                last.unwanted = True
                threading.Thread(target=_pester, args=[last], daemon=True).start()
        os._exit(0)

    def _interrupt(self, number: int, frame: FrameType | None) -> None:
        order = self._current
        if order and order.unwanted and not order.settled.is_set() and _can_stop_at(frame):
            order.settled.set()
            raise Cancelled

    @contextmanager
    def _progress(self, description: str, total: float | None) -> Iterator[Advance]:
        done, said = 0.0, 0.0

        def advance(amount: float) -> None:
            nonlocal done, said
            done += amount
            if time.monotonic() - said > _REPORT:
                said, share = time.monotonic(), float(done / total) if total else None
                self._say({"state": "running", "doing": description, "share": share})

        advance(0)
        yield advance

    def _say(self, report: dict[str, Any]) -> None:
        line = json.dumps(report, allow_nan=False)
        with self._writing:
            try:
                print(line, file=self._replies, flush=True)
            except BrokenPipeError:
                os._exit(0)


def _pester(order: Order) -> None:
    while not order.settled.wait(_RETRY):
        _thread.interrupt_main()


def _can_stop_at(frame: FrameType | None) -> bool:
    """Only in a model's own code: an import, a compilation or a lock must not be left half done."""
    modules = [one.f_globals.get("__name__", "") for one, _ in traceback.walk_stack(frame)]
    busy = any(module.startswith(("importlib", "numba", "matplotlib")) for module in modules)
    return not busy and modules[0].startswith(("steadfit.formula", "steadfit.mixture"))


if __name__ == "__main__":
    Worker(sys.argv[1], Path(sys.argv[2])).run()
