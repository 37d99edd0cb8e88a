"""The page's jobs, and the processes that run them while the server stays free to answer."""

import asyncio
import hashlib
import json
import shutil
import sys
from asyncio.subprocess import PIPE, Process
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from starlette.exceptions import HTTPException

#: Jobs that are running or waiting.
MAX_JOBS = 8
# Finished jobs that are kept, so that a reload finds its answers.
_KEPT_JOBS = 64
_LONGEST_REPLY = 256 << 20
#: The seconds that each worker gets to stop a cancelled job before it is killed. A formula's fit
#: stops at once unless it is compiling, which is worth the wait. Training may not stop by itself.
CANCEL_SECONDS = {"tables": 5.0, "formula": 20.0, "training": 0.5}
_TOO_BUSY = f"The app takes {MAX_JOBS} jobs at a time. Wait for one to end."
_STOPPED = "The work stopped without an answer, perhaps for lack of memory. Try fewer rows."


@dataclass
class Job:
    """A request and its state. The `key` is its digest, so that asking again finds the same job."""

    key: str
    request: dict[str, Any]
    folder: Path
    #: The part of a page that shows the answer. A newer job for the same slot cancels this job.
    slot: str
    #: "waiting", "running", and then "done", "refused", "failed" or "cancelled".
    report: dict[str, Any] = field(default_factory=lambda: {"state": "waiting"})
    ended: asyncio.Event = field(default_factory=asyncio.Event)

    def end(self, report: dict[str, Any]) -> None:
        if not self.ended.is_set():
            self.report = report
            self.ended.set()


class WorkerProcess:
    """The server's handle on one worker, which runs one job at a time. See `app.worker`."""

    def __init__(self, name: str, folder: Path) -> None:
        self._name, self._folder = name, folder
        self._process: Process | None = None
        self._lock = asyncio.Lock()

    async def start(self) -> None:
        async with self._lock:
            with suppress(EOFError):  # The first job will try again, and report it.
                await self._running_process()

    async def run(self, job: Job) -> None:
        async with self._lock:
            try:
                if not job.ended.is_set():
                    await self._follow(await self._running_process(), job)
            except (EOFError, OSError, ValueError):
                await self.stop()
                job.end({"state": "failed", "error": {"parts": [_STOPPED]}})

    async def stop(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

    async def _running_process(self) -> Process:
        if self._process and self._process.returncode is None:
            return self._process
        # In a session of its own, it does not get the terminal's Ctrl-C. -P keeps it from
        # importing whatever lies in the current folder.
        command = [sys.executable, "-P", "-m", "steadfit.app.worker", self._name, str(self._folder)]
        process = self._process = await asyncio.create_subprocess_exec(
            *command, stdin=PIPE, stdout=PIPE, limit=_LONGEST_REPLY, start_new_session=True
        )
        await _receive(process)
        return process

    async def _follow(self, process: Process, job: Job) -> None:
        if job.ended.is_set():
            return
        _send(process, {"request": job.request, "folder": str(job.folder)})
        canceller = asyncio.create_task(self._cancel_when_ended(process, job))
        try:
            while (report := await _receive(process))["state"] == "running":
                if not job.ended.is_set():
                    job.report = report
        finally:
            canceller.cancel()
        job.end(report)

    async def _cancel_when_ended(self, process: Process, job: Job) -> None:
        await job.ended.wait()
        _send(process, {"cancel": True})
        await asyncio.sleep(CANCEL_SECONDS[self._name])
        with suppress(ProcessLookupError):
            process.kill()


def _send(process: Process, message: dict[str, Any]) -> None:
    assert process.stdin
    process.stdin.write(json.dumps(message).encode() + b"\n")


async def _receive(process: Process) -> dict[str, Any]:
    assert process.stdout
    return dict(json.loads(await process.stdout.readuntil()))


class Jobs:
    """The job queue, which hands each request to a worker process and cancels one it replaces."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._workers = {name: WorkerProcess(name, folder) for name in CANCEL_SECONDS}
        self._jobs: dict[str, Job] = {}
        self._tasks: set[asyncio.Task[None]] = set()

    def start_workers(self) -> None:
        """Start the workers that the page needs first, while the browser opens."""
        for name in ("tables", "formula"):
            self._spawn(self._workers[name].start())

    def find(self, key: str) -> Job | None:
        return self._jobs.get(key)

    def submit(self, slot: str, worker: str, request: dict[str, Any]) -> Job:
        key = hashlib.sha256(json.dumps([worker, request]).encode()).hexdigest()
        for other in self._jobs.values():
            if other.slot == slot and other.key != key:
                other.end({"state": "cancelled"})
        job = self._jobs.pop(key, None)
        if job is None or job.report["state"] in ("cancelled", "failed"):
            if sum(not one.ended.is_set() for one in self._jobs.values()) >= MAX_JOBS:
                raise HTTPException(429, _TOO_BUSY)
            job = Job(key, request, self._folder / f"job-{key}", slot)
            self._spawn(self._workers[worker].run(job))
        self._jobs[key], job.slot = job, slot
        for old in [one for one in self._jobs.values() if one.ended.is_set()][:-_KEPT_JOBS]:
            shutil.rmtree(self._jobs.pop(old.key).folder, ignore_errors=True)
        return job

    async def stop(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        for worker in self._workers.values():
            await worker.stop()

    def _spawn(self, work: Any) -> None:
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._tasks.discard)
