"""Starting the server, and leaving nothing behind when it stops."""

import asyncio
import os
import secrets
import signal
import socket
import sys
import threading
import webbrowser
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import uvicorn

from steadfit.app.routes import Routes
from steadfit.app.uploads import MAX_UPLOAD, WORK_SUFFIX, UploadStore, too_large
from steadfit.core.errors import SteadfitError
from steadfit.core.text import quoted


def serve(source: Path | None, port: int, browser: bool) -> None:
    """Serve the app on this machine until Ctrl-C, with the table or saved work `source` open."""
    with TemporaryDirectory(prefix="steadfit-app-") as folder, _listener(port) as listener:
        uploads, token = UploadStore(Path(folder)), secrets.token_urlsafe(24)
        port = listener.getsockname()[1]
        app = Routes(uploads, _opening(source, uploads) if source else {}).application(token, port)
        config = uvicorn.Config(
            app, ws="none", log_level="error", proxy_headers=False, timeout_graceful_shutdown=1
        )
        server = uvicorn.Server(config)
        if hasattr(signal, "SIGHUP"):  # It means that the terminal was closed.
            signal.signal(signal.SIGHUP, lambda number, frame: setattr(server, "should_exit", True))
        address = f"http://127.0.0.1:{port}/{token}/"
        with suppress(KeyboardInterrupt):
            print(address, flush=True)
            print("Steadfit is running at that address. Ctrl-C stops it.", file=sys.stderr)
            if browser:  # Some browsers hold their caller until they close.
                threading.Thread(target=webbrowser.open, args=[address], daemon=True).start()
            asyncio.run(server.serve([listener]))


def _listener(port: int) -> socket.socket:
    try:
        listener = socket.create_server(("127.0.0.1", port))
    except OSError as error:
        raise SteadfitError(
            f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Leave out --port to "
            "take any free one."
        ) from None
    # Otherwise each answer's body would wait 40 ms for its headers to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _opening(source: Path, uploads: UploadStore) -> dict[str, Any]:
    try:
        with source.open("rb") as file:
            content = file.read(MAX_UPLOAD + 1)
    except OSError as error:
        raise SteadfitError(f"Cannot read {quoted(source)}: {error.strerror}.") from None
    if len(content) > MAX_UPLOAD:
        raise too_large(quoted(source))
    if source.suffix == WORK_SUFFIX:
        return {"state": uploads.unpack_work(content)}
    return {"source": {"table": uploads.add(content), "name": str(source)}}
