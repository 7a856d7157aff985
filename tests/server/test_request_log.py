"""A line for each request, with none of its text."""

import fcntl
import re
import subprocess

import requests

import harness
from harness import post_bytes, tokens, wait_until

SECRET = "zebracake"


def line_with(server, text):
    """The line is written just after its reply."""
    wait_until(lambda: text in server.output())
    (line,) = [line for line in server.output().splitlines() if text in line]
    return line


def test_counts_rates_and_reasons(serve, model, tmp_path):
    log = tmp_path / "log"
    log.write_text("earlier\n")
    server = serve(model(), "-a", "tiny", "--log-file", log, "-c", 65536)
    server.complete(tokens(130), 3)
    timings = server.complete(tokens(130) + tokens(20), 5)["timings"]
    found = re.fullmatch(
        r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ POST /completion 200 [\d.]+ s, tiny, prompt 150 tokens "
        r"\((\d+) cached\) at ([\d.]+)/s, reply 5 tokens at ([\d.]+)/s",
        line_with(server, "reply 5 tokens"),
    )
    assert int(found[1]) == timings["cache_n"] > 0
    for rate, key in [(found[2], "prompt_per_second"), (found[3], "predicted_per_second")]:
        assert abs(float(rate) - timings[key]) < 0.1

    server.ask("/v1/completions", prompt=tokens(7), n=2, max_tokens=4, ignore_eos=True)
    assert re.search("prompt 14 tokens .* reply 8 tokens", line_with(server, "/v1/completions"))
    used = server.ask("/v1/embeddings", input=["a b", "c"])["usage"]["prompt_tokens"]
    assert line_with(server, "/v1/embeddings").endswith(f"prompt {used} tokens")

    server.post("/tokenize", {"content": 5.5})
    assert re.search(' 400 .*: "content" must be text', line_with(server, "/tokenize"))
    server.get("/props", headers={"Origin": "https://site.example"})
    assert re.search(" 403 .*site.example.*--allow-origin", line_with(server, "/props"))
    server.get("/absent?key=" + SECRET)
    assert " 404 " in line_with(server, "/absent")
    with server.connect() as leaving:
        leaving.sendall(post_bytes("/completions", prompt=[300], stream=True, ignore_eos=True))
        assert leaving.recv(12) == b"HTTP/1.1 200"
    assert "closed before" in line_with(server, "POST /completions 200")
    wait_until(lambda: log.read_text() == "earlier\n" + server.output())
    assert SECRET not in server.output()


def test_a_reason_stops_before_the_text_that_it_quotes(serve, model):
    server = serve(model(), "--chat-template", "{{ raise_exception(messages[0].content) }}")
    replies = {
        "/chat/completions": {"json": {"messages": [{"role": "user", "content": SECRET}]}},
        "/tokenize": {"data": '{"content": "' + SECRET},
        "/api/generate": {"json": {"prompt": "a", "template": "{{ " + SECRET + " }}"}},
        "/completion": {"json": {"prompt": "a", "grammar": f"root ::= {SECRET}"}},
    }
    for route, body in replies.items():
        assert SECRET in requests.post(server.url + route, timeout=10, **body).text
        assert line_with(server, "POST " + route).endswith(" ...")
    assert SECRET not in server.output()


def test_control_characters_are_escaped(serve, model):
    server = serve(model(), "-m", model(kind="Q8_0"))
    server.post("/api/show", {"model": "a\x1b[2J\r\nb\x9b"})
    assert r'"a\x1b[2J\x0d\nb\xc2\x9b"' in line_with(server, "/api/show")


def test_the_log_can_be_turned_off_and_spares_the_model(suri, serve, model):
    server = serve(model(), "--log-disable")
    server.complete("a", 1)
    server.stop()
    assert "listening" in server.output() and "/completion" not in server.output()
    size = model().stat().st_size
    done = suri("serve", model(), "--port", 0, "--log-file", model(), check=False)
    assert done.returncode == 1 and model().stat().st_size == size


def test_a_log_that_nobody_reads_holds_up_nothing(build_dir, model, tmp_path):
    log = tmp_path / "log"
    words = harness.command_line([build_dir / "suri", "serve"], model(), 0, "--log-file", log)
    with subprocess.Popen(words, stderr=subprocess.PIPE, text=True) as process:
        try:
            url = next(line for line in process.stderr if "listening" in line).split()[-1]
            room = fcntl.fcntl(process.stderr, fcntl.F_SETPIPE_SZ, 4096)
            with requests.Session() as session:
                for _ in range(room // 20):
                    assert session.get(url + "/health", timeout=10).ok
                # Unloading and loading have messages of their own.
                body = {"prompt": "a", "keep_alive": 0, "options": {"num_predict": 1}}
                for unloads in (1, 2):
                    assert session.post(url + "/api/generate", json=body, timeout=10).ok
                    wait_until(lambda n=unloads: log.read_text().count("unloaded") == n)
            process.terminate()
            assert process.wait(10) == 0
        finally:
            process.kill()
