"""One API key learns nothing about another's text, and cannot disturb its work."""

import json

import pytest

from harness import wait_until

GENERATE, CHECK, ABORT = "/api/v1/generate", "/api/extra/generate/check", "/api/extra/abort"
LOGPROBS = "/api/extra/last_logprobs"
STORY = {"prompt": "ab cd", "genkey": "mine", "logprobs": True, "bypass_eos": True}
RUNNING, PAGES = "llamacpp:requests_processing", "suri_pages_in_use"


class Client:
    def __init__(self, server, key):
        self.server, self.headers = server, {"Authorization": f"Bearer {key}"}

    def get(self, route):
        return self.server.get(route, headers=self.headers)

    def ask(self, route, **body):
        return self.server.post(route, body, headers=self.headers).json()

    def metrics(self):
        lines = self.get("/metrics").text.splitlines()
        return {line.split()[0]: float(line.split()[1]) for line in lines if line[0] != "#"}

    def view(self):
        """All that the routes tell this key, but for the clock and whether the server is busy."""
        shown = self.metrics() | self.get("/api/extra/perf").json()
        for name in ("uptime", "idletime", "idle", RUNNING, PAGES):
            shown.pop(name, None)
        shown["slots"] = [slot | {"is_processing": None} for slot in self.get("/slots").json()]
        shown["ps"] = [
            entry | {"expires_at": None} for entry in self.get("/api/ps").json()["models"]
        ]
        shown["props"] = self.get("/props").json()
        for route in (CHECK, LOGPROBS):
            shown[route] = self.ask(route), self.ask(route, genkey="mine")
        return shown


@pytest.fixture
def clients(serve, model):
    server = serve(model(), "-c", 65536, "--api-key", "alice,bob")
    return Client(server, "alice"), Client(server, "bob")


def test_finished_work_shows_only_to_its_own_key(clients):
    alice, bob = clients
    before = bob.view()
    (result,) = alice.ask(GENERATE, **STORY, max_length=7, sampler_seed=4321)["results"]
    assert bob.view() == before and bob.metrics()[PAGES] == 0

    for count in range(33):
        bob.ask(GENERATE, **STORY | {"genkey": str(count)}, max_length=0)
    assert alice.ask(CHECK, genkey="mine")["results"][0]["text"] == result["text"] != ""
    own = alice.view()
    assert (own["last_seed"], own["last_token_count"], own["total_gens"]) == (4321, 7, 1)
    assert own["llamacpp:tokens_predicted_total"] == 7


def test_running_work_shows_only_to_its_own_key(clients):
    alice, bob = clients
    before = bob.view()
    for genkey in ("mine", None):
        body = json.dumps(STORY | {"genkey": genkey, "max_length": 50000})
        head = f"POST {GENERATE} HTTP/1.1\r\nAuthorization: Bearer alice\r\n"
        with alice.server.connect() as connection:
            connection.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            wait_until(lambda key=genkey: alice.ask(CHECK, genkey=key)["results"][0]["text"])
            assert bob.view() == before and PAGES not in bob.metrics()
            assert bob.ask(ABORT, genkey=genkey)["success"] == "false"
            assert alice.ask(ABORT, genkey=genkey)["success"] == "true"
            assert connection.recv(12) == b"HTTP/1.1 200"
        wait_until(lambda: alice.metrics()[RUNNING] == 0)
