"""The server's sockets and dates, and a real model's answers beside those on Linux."""

import socket
import struct
from datetime import datetime

import pytest

import harness
import wine
from harness import post_bytes, wait_until

pytestmark = pytest.mark.windows

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.mark.parametrize("stream", [False, True])
def test_work_stops_when_a_connection_is_reset(serve, model, stream):
    server = serve(model("llama3.2-1b", layers=16), "-c", 65536, "-t", 1)
    with server.connect() as client:
        client.sendall(post_bytes("/completion", prompt="a", ignore_eos=True, stream=stream))
        wait_until(lambda: server.metrics()["llamacpp:requests_processing"] == 1)
        client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    wait_until(lambda: server.metrics()["llamacpp:requests_processing"] == 0, 5)


def test_a_port_can_be_taken_again_at_once(serve, model):
    first = serve(model())
    with first.connect():
        first.get("/health")
        first.stop()
        assert serve(model(), "--port", first.port).get("/health").ok


def test_dates_in_a_template_are_pythons(serve, model):
    pattern = "%d %b %Y|%A, %B %-d|%F|%e|%D|%y %j %u %w|%H %I %p %k %l|%_m %^a|%x|é%%"
    template = f"{{{{ strftime_now('{pattern}') }}}}"
    server = serve(model(), "--chat-template", template)
    before = datetime.now().strftime(pattern)
    prompt = server.ask("/apply-template", messages=[{"role": "user", "content": "a"}])["prompt"]
    assert prompt in (before, datetime.now().strftime(pattern))


def test_a_real_model_chats_with_the_same_bits_as_on_linux(serve, hub_snapshot, tmp_path):
    linux = wine.ROOT / "build/suri"
    assert linux.exists(), "run `make build` first"
    folder = hub_snapshot(SMOL)

    def chat(server):
        question = [{"role": "user", "content": "What is the capital of France?"}]
        options = {"temperature": 0, "max_tokens": 24, "logprobs": True, "top_logprobs": 10}
        return server.ask("/v1/chat/completions", messages=question, **options)["choices"][0]

    # Each converts the checkpoint for itself.
    source, flags = f"{folder}:Q8_0", ["--device", "cpu", "-t", 1]
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SURI_CACHE", str(tmp_path / "windows"))
        ours = chat(serve(source, *flags))
        patch.setenv("SURI_CACHE", str(tmp_path / "linux"))
        with harness.Server([linux, "serve"], source, *flags) as server:
            theirs = chat(server)
    assert "Paris" in ours["message"]["content"] and len(ours["logprobs"]["content"]) > 5
    assert ours == theirs
