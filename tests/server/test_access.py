"""Who may call the server: keys, origins and hosts."""

import requests

from harness import post_bytes

KEY = {"Authorization": "Bearer sesame"}
APP = "http://app.example:3000"
GUARDED = [
    *(("GET", route) for route in ("/props", "/slots", "/metrics", "/v1/models", "/v1/models/x")),
    *(("POST", route) for route in ("/completion", "/infill", "/tokenize", "/apply-template")),
    *(("POST", f"/v1/{route}") for route in ("completions", "chat/completions", "responses")),
    *(("POST", f"/v1/{route}") for route in ("messages", "embeddings", "rerank", "nothing")),
    ("POST", "/health"),
    ("POST", "/"),
]


def test_a_key_guards_everything_but_health_and_the_page(serve, model):
    server = serve(model(), "--api-key", "sesame", "--api-key", "second")
    for method, route in GUARDED:
        reply = requests.request(method, server.url + route, json={}, timeout=10)
        assert (reply.status_code, reply.headers["WWW-Authenticate"]) == (401, "Bearer"), route
        assert reply.json()["error"]["type"] == "authentication_error"
    for wrong in ("Bearer sesam", "Bearer sesamesesame", "Bearer SESAME", "Bearer", "sesame"):
        assert server.get("/props", headers={"Authorization": wrong}).status_code == 401
    assert server.get("/props", headers={"x-api-key": ""}).status_code == 401
    for right in (KEY, {"authorization": "bearer  second"}, {"X-Api-Key": "sesame"}):
        assert server.post("/tokenize", {"content": "a"}, headers=right).ok
    assert server.get("/health").ok and server.get("/v1/health").ok

    page = server.get("/")
    assert page.headers["Content-Type"] == "text/html; charset=utf-8"
    assert "default-src 'none'" in page.headers["Content-Security-Policy"]
    assert page.text.lower().startswith("<!doctype html>")
    assert "sesame" not in server.output() + server.get("/props", headers=KEY).text


def test_a_missing_key_is_refused_before_the_body_comes(serve, model):
    with serve(model(), "--api-key", "sesame").connect() as connection:
        connection.sendall(b"POST /tokenize HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n")
        assert connection.recv(12) == b"HTTP/1.1 401"


def preflight(server, origin):
    asked = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": "authorization,content-type",
    }
    return requests.options(server.url + "/completion", headers=asked, timeout=10)


def test_local_apps_may_call_unless_a_flag_keeps_them_out(serve, model):
    apps = ["http://localhost:3000", "https://127.0.0.1", "http://[::1]:80", "http://0.0.0.0:8000"]
    apps += ["http://tauri.localhost", "app://obsidian.md", "file://", "vscode-webview://a1"]
    usual = serve(model(), "--allow-origin", APP)
    strict = [serve(model(), "--no-local-apps"), serve(model(), "--cors-origins", APP)]
    for origin in apps:
        assert preflight(usual, origin).headers["Access-Control-Allow-Origin"] == origin
        assert [preflight(server, origin).status_code for server in strict] == [403, 403]
    assert [preflight(server, APP).ok for server in strict] == [False, True]


def test_no_web_site_may_call_by_default(serve, model):
    server = serve(model())
    sites = [APP, "null", server.url + ".site.example", "http://localhost.site.example"]
    sites += ["http://127.0.0.1.example", "http://notlocalhost", "http://site.example/.localhost"]
    for origin in (*sites, "http://localhost:1@site.example", "chrome-extension://a", "app"):
        headers = {"Origin": origin, "Content-Type": "text/plain"}
        for reply in (
            server.post("/tokenize", data="{}", headers=headers),
            server.get("/health", headers=headers),
            preflight(server, origin),
        ):
            assert reply.status_code == 403 and "--allow-origin" in reply.text
            assert "Access-Control-Allow-Origin" not in reply.headers
    assert server.post("/tokenize", {}, headers={"Origin": server.url}).ok
    through_proxy = {"Origin": "https://site.example", "Sec-Fetch-Site": "same-origin"}
    assert server.post("/tokenize", {}, headers=through_proxy).ok


def test_an_allowed_origin_can_read_replies_and_refusals(serve, model):
    server = serve(model(), "--allow-origin", APP.upper() + "/", "--api-key", "sesame")
    permission = preflight(server, APP)
    assert permission.headers["Access-Control-Allow-Headers"] == "authorization,content-type"
    page = {"Origin": APP}
    stream = {"prompt": "a", "n_predict": 2, "stream": True}
    replies = [
        permission,
        server.post("/completion", stream, headers=page | KEY),
        server.post("/completion", {}, headers=page | KEY),
        server.post("/completion", stream, headers=page),
        server.post("/completion", data=b" " * 17_000_000, headers=page | KEY),
    ]
    assert [reply.status_code for reply in replies] == [200, 200, 400, 401, 413]
    assert {reply.headers["Access-Control-Allow-Origin"] for reply in replies} == {APP}
    assert preflight(server, APP + "0").status_code == 403
    assert preflight(serve(model(), "--allow-origin", "*"), APP + "0").ok


def test_the_host_header_is_checked_on_loopback(serve, model):
    server = serve(model(), "--allow-host", "Box.example:443")
    for host in ("localhost", "LOCALHOST:1", "app.localhost", "[::1]:80", "box.example:8080"):
        assert server.get("/health", headers={"Host": host}).ok, host
    for host in ("site.example", "127.0.0.1.site.example", "localhost.example", "[::2]", "["):
        # To a browser, a page whose own name now leads here is of the same origin.
        reply = server.get("/", headers={"Host": host, "Origin": f"http://{host}"})
        assert reply.status_code == 403 and "--allow-host" in reply.text, host


def test_settings_that_could_never_match_are_refused(suri):
    for flag, value in [("--allow-origin", "localhost:3000"), ("--allow-host", APP)]:
        done = suri("serve", "absent.gguf", "--port", 0, flag, value, check=False)
        assert done.returncode != 0 and f"{flag} takes * or" in done.stderr


def test_it_warns_when_exposed_without_a_key(suri):
    def warns(*flags):
        # The model is absent, so nothing is ever served.
        return "--api-key" in suri("serve", "absent.gguf", "--port", 0, *flags, check=False).stderr

    assert warns("--host", "0.0.0.0")
    assert not warns("--host", "0.0.0.0", "--api-key", "sesame")
    assert not warns()


def test_what_clients_send_reaches_no_log_status_page_or_header(serve, model):
    server, secret = serve(model(), "-c", 65536, "--allow-origin", "*"), "mypassword\x1b[2J"
    server.post("/v1/chat/completions", {"messages": [{"role": secret}]})
    server.post("/completion", data=secret)
    server.complete(secret, 2)
    with server.connect() as running:
        running.sendall(post_bytes("/completion", prompt=secret, stream=True, ignore_eos=True))
        assert running.recv(12) == b"HTTP/1.1 200"
        shown = [server.get(route).text for route in ("/slots", "/props", "/metrics")]
    assert "mypassword" not in "".join(shown) + server.output()

    for origin in (b"http://a\rX-Added: 1", b"http://a\nX-Added: 1", b"http://a\r\n X-Added: 1"):
        with server.connect() as connection:
            connection.sendall(b"GET /health HTTP/1.0\r\nOrigin: " + origin + b"\r\n\r\n")
            lines = connection.recv(4096).splitlines()
        assert lines and not any(line.strip().startswith(b"X-Added") for line in lines)
