"""The server's addresses, and what it answers at each."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.resources import files
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.middleware.body_limit import RequestBodyLimitMiddleware
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.types import ASGIApp

from steadfit.app.controls import describe_controls
from steadfit.app.guard import Guard
from steadfit.app.jobs import CANCEL_SECONDS, Job, Jobs
from steadfit.app.uploads import MAX_SETTINGS, MAX_UPLOAD, WORK_SUFFIX, UploadStore
from steadfit.core.errors import SteadfitError

# An answer that comes within these seconds is sent at once. Otherwise the page asks again.
_WAIT = 0.3
# Python's own table of types follows the system's, which may be wrong.
_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}


def _own_files() -> dict[str, Path]:
    """Return every file that is served, by its name. No request's path reaches the file system."""
    here = Path(__file__).parent
    served = {path.name: path for path in (here / "static").iterdir()}
    served |= {f"examples/{path.name}": path for path in (here / "examples").iterdir()}
    plotly = Path(str(files("plotly") / "package_data" / "plotly.min.js"))
    return served | {"": served["index.html"], plotly.name: plotly}


class Routes:
    """The request handlers. `opening` is what the page first shows: a table, or saved work."""

    def __init__(self, uploads: UploadStore, opening: dict[str, Any]) -> None:
        self._uploads, self._opening = uploads, opening
        self._jobs, self._files = Jobs(uploads.folder), _own_files()

    def application(self, token: str, port: int) -> ASGIApp:
        large, small = (
            [Middleware(RequestBodyLimitMiddleware, max_body_size=size)]
            for size in (MAX_UPLOAD, MAX_SETTINGS)
        )
        routes = [
            Route("/api/opening", self.opening),
            Route("/api/tables", self.add_table, methods=["POST"], middleware=large),
            Route("/api/work/open", self.open_work, methods=["POST"], middleware=large),
            Route("/api/work/save", self.save_work, methods=["POST"], middleware=small),
            Route("/api/jobs", self.submit, methods=["POST"], middleware=small),
            Route("/api/jobs/{key}", self.follow),
            Route("/api/jobs/{key}", self.cancel, methods=["DELETE"]),
            Route("/api/jobs/{key}/file", self.download),
            Route("/{name:path}", self.own_file),
        ]
        app = Starlette(
            routes=[Mount(f"/{token}", routes=routes)],
            exception_handlers={SteadfitError: _refusal},
            lifespan=self._lifespan,
        )
        return Guard(app, token, port)

    @asynccontextmanager
    async def _lifespan(self, app: Starlette) -> AsyncIterator[None]:
        self._jobs.start_workers()
        try:
            yield
        finally:
            await self._jobs.stop()

    async def own_file(self, request: Request) -> Response:
        if (path := self._files.get(request.path_params["name"])) is None:
            raise HTTPException(404)
        return FileResponse(path, media_type=_TYPES.get(path.suffix))

    async def opening(self, request: Request) -> Response:
        limits = {"max_upload": MAX_UPLOAD, "work_suffix": WORK_SUFFIX}
        return _json({**self._opening, **limits, "controls": describe_controls()})

    async def add_table(self, request: Request) -> Response:
        return _json({"table": await run_in_threadpool(self._uploads.add, await request.body())})

    async def open_work(self, request: Request) -> Response:
        return _json(await run_in_threadpool(self._uploads.unpack_work, await request.body()))

    async def save_work(self, request: Request) -> Response:
        state, tables = await _fields(request, state=dict, tables=list)
        content = await run_in_threadpool(self._uploads.pack_work, state, list(map(str, tables)))
        return Response(content, media_type="application/octet-stream")

    async def submit(self, request: Request) -> Response:
        slot, worker, asked = await _fields(request, slot=str, worker=str, request=dict)
        if worker not in CANCEL_SECONDS:
            raise HTTPException(400)
        return await _report(self._jobs.submit(slot, worker, asked))

    async def follow(self, request: Request) -> Response:
        return await _report(self._job(request))

    async def cancel(self, request: Request) -> Response:
        self._job(request).end({"state": "cancelled"})
        return Response(status_code=204)

    async def download(self, request: Request) -> Response:
        job = self._job(request)
        if job.report["state"] != "done" or not (path := next(job.folder.glob("file.*"), None)):
            raise HTTPException(404)
        kind = "image/png" if path.suffix == ".png" else "application/octet-stream"
        return FileResponse(path, media_type=kind, headers={"Content-Disposition": "attachment"})

    def _job(self, request: Request) -> Job:
        if (job := self._jobs.find(request.path_params["key"])) is None:
            raise HTTPException(404)
        return job


async def _fields(request: Request, /, **kinds: type) -> list[Any]:
    with suppress(ValueError, RecursionError):
        body = await request.json()
        if isinstance(body, dict) and all(isinstance(body.get(n), k) for n, k in kinds.items()):
            return [body[name] for name in kinds]
    raise HTTPException(400)


async def _report(job: Job) -> Response:
    with suppress(TimeoutError):
        await asyncio.wait_for(job.ended.wait(), _WAIT)
    return _json({"key": job.key, **job.report})


def _json(content: Any) -> Response:
    # It is sent as ASCII, as a name may hold half of a surrogate pair, which UTF-8 cannot.
    return Response(json.dumps(content), media_type=JSONResponse.media_type)


def _refusal(request: Request, error: Exception) -> Response:
    return PlainTextResponse(str(error), 422)
