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


@contextmanager
def serve(command: list[str], environment: Mapping[str, str] | None = None) -> Iterator[str]:
    """Gives the server's address, once it is ready."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [*command, "--host", "127.0.0.1", "--port", str(port)]
    address = f"http://127.0.0.1:{port}"
    with (
        tempfile.TemporaryFile("w+", errors="replace") as log,
        subprocess.Popen(command, stdout=log, stderr=log, env=environment) as server,
    ):
        try:
            while True:
                if server.poll() is not None:
                    log.seek(0)
                    raise RuntimeError(f"{shlex.join(command)} has ended:\n{log.read()}")
                try:
                    urllib.request.urlopen(f"{address}/health").close()
                    break
                except urllib.error.URLError:
                    time.sleep(0.05)
            yield address
        finally:
            server.terminate()
