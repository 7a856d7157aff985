"""Runs a server on loopback, for the tools that measure one."""

import shlex
import socket
import subprocess
import tempfile
import time
import urllib.error
import urllib.request
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def start(
    command: list[str], log: Path, environment: Mapping[str, str] | None = None
) -> Iterator[tuple["subprocess.Popen[bytes]", int]]:
    """Gives the server's process and port, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    with (
        log.open("wb") as output,
        subprocess.Popen(command, stdout=output, stderr=output, env=environment) as server,
    ):
        try:
            while True:
                if server.poll() is not None:
                    printed = log.read_text(errors="replace")
                    raise RuntimeError(f"{shlex.join(command)} has ended:\n{printed}")
                try:
                    urllib.request.urlopen(f"http://127.0.0.1:{port}/health").close()
                    break
                except urllib.error.URLError:
                    time.sleep(0.05)
            yield server, port
        finally:
            server.terminate()


@contextmanager
def serve(command: list[str], environment: Mapping[str, str] | None = None) -> Iterator[str]:
    """Gives the server's address, once it is ready."""
    with (
        tempfile.TemporaryDirectory() as folder,
        start(command, Path(folder) / "log", environment) as (_, port),
    ):
        yield f"http://127.0.0.1:{port}"
