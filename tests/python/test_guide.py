"""Runs every block of docs/guide.md, in order, with tiny models under the names that it uses."""

import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import hub_support
import numpy as np
import pytest

import harness
from terminal import Tmux

hub = hub_support.hub

GUIDE = Path(__file__).parents[2] / "docs/guide.md"
REPLY = "Blue."
# These stand in for the agents, and ask for a reply at the address that they are given.
AGENTS = {
    "claude": 'url = os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages"\n'
    'body = {"messages": [{"role": "user", "content": "Hi"}]}',
    "codex": 'config = tomllib.loads(sys.argv[4])["model_providers"][sys.argv[2].split("=")[1]]\n'
    'url, body = config["base_url"] + "/" + config["wire_api"], {"input": "Hi"}',
}


def write_agents(folder):
    folder.mkdir()
    for name, code in AGENTS.items():
        (folder / name).write_text(
            f"#!{sys.executable}\nimport os, sys, tomllib, requests\n{code}\n"
            "print(requests.post(url, json=body | {'model': 'any'}, timeout=30).text)"
        )
        (folder / name).chmod(0o755)


@pytest.mark.slow
def test_the_guide(suri, build_dir, hub, model, python, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
    for name, value in {
        "HF_ENDPOINT": hub.url,
        "no_proxy": "127.0.0.1",
        "HF_HUB_CACHE": tmp_path / "hub",
        "SURI_CACHE": tmp_path / "suri",
        "SURI_DEVICE": "cpu",
        "PATH": os.pathsep.join([str(build_dir), str(tmp_path / "bin"), os.environ["PATH"]]),
    }.items():
        monkeypatch.setenv(name, str(value))
    write_agents(tmp_path / "bin")
    chatter = harness.write_scripted(tmp_path / "big.gguf", [b"Blue", b"."])
    shutil.copy(chatter, "coder.gguf")
    # The hub has the same files in every repository, so it must lose one to keep that in use.
    hub.files = {"embedder.gguf": model("nomic-embed", "F16").read_bytes()}
    suri("pull", "sentence-transformers/all-MiniLM-L6-v2")
    hub.files = {"chatter.gguf": chatter.read_bytes()}
    hub.absent = {"sentence-transformers/all-MiniLM-L6-v2"}
    Path("notes.txt").write_text("Tea is hot.\nMilk is not.\n")
    Path("faq.csv").write_text("id,answer\nq1,Yes\n")

    port = str(harness.free_port())
    outputs = []
    for section in GUIDE.read_text().replace("8080", port).split("\n## "):
        with ExitStack() as stack:
            for language, code in re.findall(r"```(\w+)\n(.*?)```", section, re.DOTALL):
                if language == "python":
                    outputs.append(python(code))
                else:
                    outputs += [run_line(line, port, stack, tmp_path) for line in code.splitlines()]

    assert sum(REPLY in output for output in outputs) == 8
    assert np.load("vectors.npy").shape[0] == 2
    assert json.loads(Path("vectors.jsonl").read_text())["id"] == "q1"


def run_line(line, port, stack, folder):
    words = shlex.split(line)
    assert words[1] not in ("serve", "ps") or port in words
    if words[:2] == ["suri", "serve"]:
        server = stack.enter_context(harness.Server(words[:2], None, *words[2:]))
        stack.callback(server.stop)
        return ""
    if words[:2] == ["suri", "run"] and len(words) == 3:
        tmux = Tmux(words, folder)
        stack.callback(tmux.close)
        tmux.wait_for(">")
        reply = tmux.say("Hello")
        tmux.say("/bye", prompt="exit status 0")
        return "".join(reply)
    done = subprocess.run(line, shell=True, input="", capture_output=True, text=True, timeout=60)
    assert done.returncode == 0, f"{line}\n{done.stderr}"
    return done.stdout
