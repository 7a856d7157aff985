"""No client takes all the workers, connections or room for bodies and replies.

The server here is probes/http_probe.cpp, whose requests cost exactly what they say."""

import http.client
import select
import socket
from contextlib import ExitStack, suppress

import pytest

import harness
from harness import wait_until

MIB = 2**20
CONNECTIONS = 96  # three quarters of the limit on open files below


class Probe(harness.Server):
    def send(self, target, key=None, body=b"", length=None):
        """A connection that has sent a request, and reads only when it is asked to."""
        connection = self.stack.enter_context(socket.socket())
        connection.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 65536)
        connection.settimeout(60)
        connection.connect(("127.0.0.1", self.port))
        with suppress(ConnectionError):  # it may be refused before it is whole
            connection.sendall(request(target, key, body, length) if target else b"")
        return connection

    def status(self, *args, **options):
        with self.send(*args, **options) as connection:
            return response_from(connection).status

    def stalled(self):
        return self.get("/stalled").json()


def request(target, key=None, body=b"", length=None):
    lines = [f"{target} HTTP/1.1", f"Content-Length: {length or len(body)}"]
    return "\r\n".join([*lines, *[f"x-api-key: {key}"] * bool(key), "", ""]).encode() + body


def response_from(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


def is_silent(connection):
    return not select.select([connection], [], [], 0)[0]


@pytest.fixture
def probe(build_dir):
    """probe(keys) -> a server that has that many keys."""
    with ExitStack() as stack:

        def start(keys):
            command = ["sh", "-c", 'ulimit -n 128; exec "$@"', "sh", build_dir / "http_probe", keys]
            server = stack.enter_context(Probe(command, None))
            stack.callback(server.stop)
            server.stack = stack
            return server

        yield start


def test_slow_preparations_hold_up_no_small_request_and_end_with_their_clients(probe):
    server = probe(0)
    sizes = [10] * 8 + [100_000] * 3 + [2 * MIB] * 2
    slow = [server.send("POST /stall", body=bytes(size)) for size in sizes]
    wait_until(lambda: server.stalled() == len(sizes))
    for size in set(sizes):
        assert response_from(server.send("POST /", body=bytes(size))).read() == b"%d" % size
    for connection in slow:
        connection.close()
    wait_until(lambda: server.stalled() == 0)


def test_one_key_cannot_take_every_worker(probe):
    server = probe(2)
    slow = [server.send("POST /stall", "0", b"x") for _ in range(20)]
    wait_until(lambda: server.stalled() == 12)
    assert (server.status("POST /", "1", b"x"), server.stalled()) == (200, 12)
    waiting = server.send("POST /", "0", b"x")
    for connection in slow:
        connection.close()
    assert response_from(waiting).status == 200


def test_the_largest_bodies_are_prepared_in_turn(probe):
    server = probe(0)
    first = server.send("POST /stall", body=bytes(9 * MIB))
    wait_until(lambda: server.stalled() == 1)
    second = server.send("POST /", body=bytes(9 * MIB))
    assert server.status("POST /", body=bytes(MIB)) == 200 and is_silent(second)
    first.close()
    assert response_from(second).status == 200


def test_the_end_of_draining_answers_requests_that_are_being_prepared_or_wait_to_be(probe):
    server = probe(0)
    slow = [server.send("POST /stall", body=b"x") for _ in range(16)]
    wait_until(lambda: server.stalled() == 12)
    server.process.terminate()
    assert [response_from(connection).status for connection in slow] == [503] * 16
    assert server.process.wait(30) == 0


def test_unread_replies_give_way_to_one_that_is_read(probe):
    server = probe(0)
    unread = response_from(server.send(f"GET /reply?{200 * MIB}"))
    assert (unread.status, server.status(f"GET /reply?{257 * MIB}")) == (200, 400)
    assert server.status(f"GET /reply?{50 * MIB}") == 200
    wait_until(lambda: server.status(f"GET /reply?{100 * MIB}") == 200)
    with pytest.raises(http.client.IncompleteRead):
        unread.read()


def test_one_key_cannot_take_all_the_room(probe):
    server = probe(2)
    assert server.status(f"GET /reply?{193 * MIB}", "0") == 400
    others = response_from(server.send(f"GET /reply?{32 * MIB}", "1"))
    assert response_from(server.send(f"GET /reply?{160 * MIB}", "0")).status == 200
    assert server.status("POST /", "1", bytes(8 * MIB)) == 200
    # It can only put this in the place of its own.
    wait_until(lambda: server.status(f"GET /reply?{160 * MIB}", "0") == 200)
    assert server.status(f"GET /reply?{180 * MIB}", "0") == 429
    assert len(others.read()) == 32 * MIB


@pytest.mark.parametrize("target", ["GET /", "OPTIONS /", "POST /"])
def test_clients_without_a_key_take_no_room(probe, target):
    server = probe(1)
    server.send(target, body=bytes(8 * MIB), length=16 * MIB)
    assert response_from(server.send(f"GET /reply?{15 * MIB}")).status == 200
    assert server.status(f"GET /reply?{17 * MIB}") == 400
    assert server.status(f"GET /reply?{255 * MIB}", "0") == 200


def test_open_routes_and_unknown_ones_keep_no_body(serve, model):
    server = serve(model(), "--api-key", "secret")
    before = server.peak_mib()
    with ExitStack() as stack:
        for target, key, status in [
            ("GET /health", None, 200),
            ("GET /", None, 200),
            ("OPTIONS /completion", None, 200),
            ("GET /props", "secret", 200),
            ("POST /nothing", "secret", 404),
        ]:
            connection = stack.enter_context(server.connect())
            connection.sendall(request(target, key, bytes(16 * MIB)))
            assert response_from(connection).status == status
    assert server.peak_mib() - before < 12


@pytest.mark.parametrize(
    "start", [b"", b"GET / HT", request("GET /"), request("GET /", length=9), request("POST /")]
)
def test_clients_without_a_key_cannot_use_up_the_connections(probe, start):
    server = probe(1)
    kept = server.send("GET /", "0")
    assert response_from(kept).read() == b"0"
    for _ in range(2 * CONNECTIONS):
        server.send(None).sendall(start)
    busy = [server.send("POST /", "0", b"x", length=2) for _ in range(8)]
    kept.sendall(request("GET /", "0"))
    for connection in busy:
        connection.sendall(b"x")
    assert [response_from(connection).status for connection in [kept, *busy]] == [200] * 9


def test_one_key_cannot_take_every_connection(probe):
    server = probe(2)
    held = [server.send("POST /", "0", b"x", length=2) for _ in range(CONNECTIONS * 3 // 4)]
    wait_until(lambda: server.status("GET /", "0") == 429)
    assert server.status("GET /", "1") == 200 and all(map(is_silent, held))
