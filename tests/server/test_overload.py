"""What the server does when requests, connections or bytes are too many, and when it is stopped."""

import http.client
import json
import resource
import select
import signal
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

import harness
import soak
import wine
from harness import STOP_SIGNAL, post_bytes, tokens, wait_until

ENDLESS = {"prompt": "a", "n_predict": 65000, "ignore_eos": True, "stream": True}
RUNNING, WAITING = "llamacpp:requests_processing", "llamacpp:requests_deferred"


def sent(server, data):
    connection = server.connect()
    connection.sendall(data)
    return connection


def response_from(connection):
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response


@pytest.mark.windows
def test_a_full_queue_answers_503_until_a_client_leaves(serve, model):
    server = serve(model(), "-c", 65536, "-np", 1, "--max-queue", 2)
    with sent(server, post_bytes("/completion", **ENDLESS)):
        wait_until(lambda: server.metrics()[RUNNING] == 1)
        with sent(server, post_bytes("/completion", **ENDLESS)):
            wait_until(lambda: server.metrics()[WAITING] == 1)
            for route in ("/completion", "/v1/chat/completions", "/v1/messages", "/v1/embeddings"):
                reply = server.post(route, {})
                assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
                assert "--max-queue" in reply.json()["error"]["message"]
            assert server.get("/health").ok and server.post("/tokenize", {}).ok
            assert server.get("/slots").json()[0]["is_processing"]
        wait_until(lambda: server.metrics()[WAITING] == 0)
        assert server.metrics()[RUNNING] == 1
        assert server.post("/completion", {}).status_code == 400
    wait_until(lambda: server.metrics()["suri_pages_in_use"] == 0)
    assert len(server.complete("b", 2)["tokens"]) == 2


def test_one_key_cannot_fill_the_queue(serve, model):
    server = serve(model(), "-c", 65536, "--max-queue", 4, "--api-key", "alice,bob")

    def start(key, body):
        reply = server.post("/completion", body, headers={"x-api-key": key}, stream=True)
        return stack.enter_context(reply).status_code

    with ExitStack() as stack:
        assert [start("alice", ENDLESS) for _ in range(4)] == [200, 200, 200, 503]
        assert [start("bob", ENDLESS) for _ in range(2)] == [200, 503]


@pytest.mark.windows
def test_leaving_during_prefill_stops_it(serve, model):
    server = serve(model(), "-c", 65536)
    with sent(server, post_bytes("/completion", prompt=tokens(60000))):
        wait_until(lambda: server.metrics()[RUNNING] == 1)
    # The server hears of the disconnect before it hears this later request.
    steps = server.metrics()["llamacpp:n_decode_total"]
    wait_until(lambda: server.metrics()[RUNNING] == 0)
    metrics = server.metrics()
    assert metrics["llamacpp:n_decode_total"] <= steps + 1
    assert metrics["suri_computed_tokens_total"] < 60000 and metrics["suri_pages_in_use"] == 0


@pytest.mark.slow
@pytest.mark.parametrize("stream", [False, True])
def test_an_unread_reply_takes_little_memory_and_can_be_read_later(serve, model, stream):
    server = serve(model())
    server.complete("warm", 300)
    before, body = (
        server.peak_mib(),
        ENDLESS | {"n_predict": 300, "n_probs": 1500, "stream": stream},
    )
    with sent(server, post_bytes("/completion", **body)) as connection:
        wait_until(lambda: server.metrics()["suri_computed_tokens_total"] >= 600)
        assert len(server.complete("b", 8)["tokens"]) == 8
        text = response_from(connection).read()
    assert text.count(b'"logprob"') == 300 * 1501 and len(text) > 25 * 2**20
    assert server.peak_mib() - before < 12


def test_log_probabilities_on_order_are_bounded(serve, model):
    server = serve(model(), "-c", 65536, "-np", 1)
    with ExitStack() as stack:
        stack.enter_context(sent(server, post_bytes("/completion", **ENDLESS)))
        wait_until(lambda: server.metrics()[RUNNING] == 1)
        for _ in range(64):
            stack.enter_context(sent(server, post_bytes("/completion", **ENDLESS, n_probs=100)))
        wait_until(lambda: server.metrics()[WAITING] == 64)
        reply = server.post("/completion", ENDLESS | {"n_probs": 1})
        assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
    wait_until(lambda: server.metrics()[WAITING] == 0)
    assert len(server.logprobs("a", 5)) == 5


@pytest.mark.slow
def test_large_bodies_share_a_limit_that_small_ones_are_outside(serve, model):
    server, size = serve(model()), 16 * 2**20
    header = f"POST /tokenize HTTP/1.1\r\nContent-Length: {size}\r\n\r\n".encode()
    large = b"{}" + b" " * 100_000
    with ExitStack() as stack:
        held = [stack.enter_context(sent(server, header + b" " * (size - 2))) for _ in range(16)]
        wait_until(lambda: server.peak_mib() > 256)
        time.sleep(0.3)
        reply = server.post("/tokenize", data=large)
        assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")
        assert len(server.complete("b", 2)["tokens"]) == 2
        held[0].sendall(b"{}")
        assert response_from(held[0]).status == 200
        assert server.post("/tokenize", data=large).ok


@pytest.mark.slow
def test_unread_replies_to_small_requests_stay_within_the_limit(serve, model, tmp_path):
    keys = {"tokenizer.ggml.tokens": lambda old: [*old[:1200], "a" * 1024, *old[1201:]]}
    server = serve(harness.rewrite(model(), tmp_path / "long.gguf", keys))
    before = server.peak_mib()
    with ExitStack() as stack:
        for _ in range(48):  # of 10 MB each
            request = post_bytes("/detokenize", tokens=[1200] * 10_000)
            assert response_from(stack.enter_context(sent(server, request))).status in (200, 429)
    assert server.peak_mib() - before < 1.5 * 256


def test_embeddings_on_order_count_as_unread_replies(serve, model):
    server = serve(model(), "-c", 65536, "-np", 1, "--pooling", "none")
    width = len(server.ask("/embedding", content=[300])[0]["embedding"][0])
    request = post_bytes("/embedding", content=[[1] * 512] * (2**23 // width // 512))
    with ExitStack() as stack:
        stack.enter_context(sent(server, post_bytes("/completion", **ENDLESS)))
        wait_until(lambda: server.metrics()[RUNNING] == 1)
        waiting = [stack.enter_context(sent(server, request)) for _ in range(8)]  # of 32 MiB each
        (refused,) = select.select(waiting, [], [], 60)[0]
        assert response_from(refused).status == 429


def limit_growth(server, mib):
    server.complete("a", 1)
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    size = int(status.split("VmSize:")[1].split()[0]) << 10
    resource.prlimit(server.process.pid, resource.RLIMIT_AS, (size + (mib << 20), -1))


@pytest.mark.slow  # the sanitizers need all the address space
def test_letting_go_of_a_body_takes_no_memory(serve, model):
    server = serve(model())
    limit_growth(server, 340)  # enough to parse it
    assert server.post("/tokenize", data=b'{"x":[' + b"0," * 8_000_000 + b"0]}").ok


@pytest.mark.slow  # the sanitizers need all the address space
def test_running_out_of_memory_is_said_in_words(serve, model):
    server = serve(model())
    limit_growth(server, 64)
    reply = server.post("/completion", {"prompt": "a1" * 7_000_000})
    assert (reply.status_code, reply.headers["Retry-After"]) == (503, "1")
    assert "ran out of memory" in reply.json()["error"]["message"]
    assert len(server.complete("b", 2)["tokens"]) == 2


@pytest.mark.slow
def test_many_keys_are_read_in_linear_time(serve, model):
    body = json.dumps({f"{'k' * 100}{i:05}": 0 for i in range(99_000)})[:-1]
    body += ', "content": "b", "content": "a"}'
    assert serve(model()).post("/tokenize", data=body, timeout=10).json() == {"tokens": [97]}


@pytest.mark.slow
def test_too_many_connections(build_dir, model):
    command = ["sh", "-c", 'ulimit -n 64; exec "$@"', "sh", build_dir / "suri", "serve"]
    header = b"POST /tokenize HTTP/1.1\r\nContent-Length: 2\r\n\r\n"
    with harness.Server(command, model()) as server:
        with ExitStack() as stack:
            begun = [stack.enter_context(sent(server, header)) for _ in range(48)]
            reply = server.get("/health")
            assert (reply.status_code, reply.headers["Retry-After"]) == (429, "1")

            for _ in range(40):  # more than there are descriptors for
                stack.enter_context(server.connect())
            assert server.get("/health").status_code == 429
            begun[0].sendall(b"{}")
            assert response_from(begun[0]).status == 200
        wait_until(lambda: server.get("/health").ok)

        for start in (b"", b"GET /health HT"):
            with ExitStack() as stack:
                silent = [stack.enter_context(sent(server, start)) for _ in range(48)]
                time.sleep(1.2)
                assert server.get("/health").ok
                assert silent[0].recv(1) == b""
        server.stop()


@pytest.mark.slow
def test_a_request_cannot_trickle_in_for_ever(serve, model):
    header = b"POST /tokenize HTTP/1.1\r\nContent-Length: 99\r\n\r\n"
    with sent(serve(model(), "--timeout", 1), header) as connection:
        for _ in range(40):
            if select.select([connection], [], [], 0.2)[0]:
                break
            connection.sendall(b"x")
        else:
            pytest.fail("the server is still waiting")
        assert response_from(connection).status == 408


def refuses_connections(server):
    try:
        server.connect().close()
    except ConnectionRefusedError:
        return True
    return False


@pytest.mark.windows
def test_a_signal_lets_running_and_queued_requests_finish(serve, model):
    server = serve(model(), "-c", 65536, "-np", 1)
    short = ENDLESS | {"n_predict": 50}
    with ExitStack() as stack:
        first = stack.enter_context(sent(server, post_bytes("/completion", **ENDLESS)))
        wait_until(lambda: server.metrics()[RUNNING] == 1)
        idle = stack.enter_context(server.connect())
        queued = [
            stack.enter_context(sent(server, post_bytes("/completion", **short | {"stream": s})))
            for s in (False, True)
        ]
        wait_until(lambda: server.metrics()[WAITING] == 2)
        server.process.send_signal(STOP_SIGNAL)
        assert idle.recv(1) == b""
        # Wine's own server closes the listening socket a moment after the program has.
        wait_until(lambda: refuses_connections(server), 2 if wine.IS_IN_USE else 0)
        first.close()
        for connection in queued:
            assert b'"predicted_n":50' in response_from(connection).read()
        assert server.process.wait(4) == 0, server.output()


@pytest.mark.parametrize(
    "seconds, signals", [(1, [signal.SIGTERM]), (600, [signal.SIGINT, signal.SIGTERM])]
)
def test_draining_ends_at_its_limit_or_a_second_signal(serve, model, seconds, signals):
    server = serve(model(), "-c", 65536, "--drain-timeout", seconds)
    with (
        sent(server, b"POST /compl"),
        sent(server, post_bytes("/completion", **ENDLESS)) as running,
    ):
        response = response_from(running)
        for number in signals:
            server.process.send_signal(number)
            wait_until(lambda: "finishing" in server.output())
        assert server.process.wait(10) == 0, server.output()
        assert b"the server stopped" in response.read().splitlines()[-2]


def test_every_protocol_hears_that_draining_has_ended(serve, model):
    server = serve(model(), "-c", 65536, "-np", 1, "--drain-timeout", 1)
    chat = ENDLESS | {"messages": [{"role": "user", "content": "a"}], "input": "a"}
    del chat["prompt"]
    routes = ("/v1/chat/completions", "/v1/responses", "/v1/messages")
    with ExitStack() as stack:
        streams = [stack.enter_context(sent(server, post_bytes(r, **chat))) for r in routes]
        plain = post_bytes("/completion", **ENDLESS | {"stream": False})
        unanswered = stack.enter_context(sent(server, plain))
        wait_until(lambda: server.metrics()[WAITING] == 3)
        server.process.terminate()
        for connection in streams:
            assert b"the server stopped" in response_from(connection).read().splitlines()[-2]
        assert response_from(unanswered).status == 503
        assert server.process.wait(10) == 0, server.output()


@pytest.mark.slow
def test_a_short_soak(build_dir):
    command = [sys.executable, soak.__file__, build_dir / "suri", "--seconds", "5"]
    command += ["--max-growth", "48"]  # it has no time to warm up
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
