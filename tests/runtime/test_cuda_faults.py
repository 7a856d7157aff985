"""Choosing among CUDA devices, and devices that are small, wrong or failing, on the emulator."""

import re

import pytest

from harness import together, tokens

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def faults(cuda_emulator, monkeypatch, tmp_path):
    """The file that tells the emulator what to get wrong."""
    monkeypatch.setenv("CUDA_EMULATOR_RACES", "0")
    monkeypatch.setenv("CUDA_EMULATOR_FAULTS", str(tmp_path / "faults"))
    return tmp_path / "faults"


@pytest.fixture
def small(model):
    return model("llama3-8b", "Q8_0", layers=1)


def test_devices_are_listed_and_chosen_by_number(suri, small):
    two = {"CUDA_EMULATOR_DEVICES": "sm_86,sm_120"}
    rows = [row for row in suri("devices", env=two).stdout.splitlines() if row.startswith("cuda")]
    assert re.match(r"cuda:0 +2.00 GiB .*sm_86.*\[default\]", rows[0])
    assert re.match(r"cuda:1 .*sm_120", rows[1]) and len(rows) == 2
    assert "cuda:0" in suri("info", small, env=two).stdout
    assert "cuda:1" in suri("info", small, "--device", "CUDA1", env=two).stdout
    missing = suri("info", small, "--device", "cuda:2", env=two, check=False)
    assert missing.returncode == 1 and "there is no device cuda:2" in missing.stderr


def test_auto_passes_over_a_busy_card(suri, small, faults):
    faults.write_text("busy=0")
    two = {"CUDA_EMULATOR_DEVICES": "sm_86,sm_86"}
    assert re.findall(r"(\S+) .*\[default\]", suri("devices", env=two).stdout) == ["cuda:1"]
    assert "cuda:1" in suri("info", small, env=two).stdout


def test_a_broken_driver_is_reported_but_a_missing_card_is_not(suri, small, faults):
    faults.write_text("start=803")
    assert re.search("cuda:0.*cannot be used.*DRIVER_MISMATCH", suri("devices").stdout)
    assert re.search("DRIVER_MISMATCH.*; using .* instead", suri("info", small).stderr)
    faults.write_text("start=100")
    assert "cuda" not in suri("devices").stdout
    assert "CUDA" not in suri("info", small).stderr


def test_check_never_passes_what_it_has_not_run(suri, small, faults):
    done = suri("check", small, "--device", "cuda", "--vram-limit", "1K", check=False)
    assert done.returncode == 1 and "no part of the model fits on cuda:0" in done.stderr
    faults.write_text("corrupt=best")
    done = suri("check", small, "--device", "cuda", check=False)
    assert done.returncode == 1 and "best logits wrongly" in done.stderr


def test_a_card_can_be_restricted_to_older_paths(suri, small):
    assert "sm_90 as sm_75" in suri("info", small, env={"SURI_CUDA_PATHS": "sm_75"}).stdout
    wrong = suri("info", small, "--device", "cuda", env={"SURI_CUDA_PATHS": "sm_1"}, check=False)
    assert wrong.returncode == 1 and "use sm_75 or sm_86" in wrong.stderr


@pytest.mark.parametrize(
    "kernel, operation",
    [("product_warpgroups", "Linear"), ("rope_store", "RopeStore|Attention"), ("best", "logits")],
)
def test_a_named_device_that_computes_wrongly_is_refused(suri, small, faults, kernel, operation):
    faults.write_text(f"corrupt={kernel}")
    done = suri("run", small, "--device", "cuda", "-p", "a", "-n", 1, check=False)
    assert done.returncode == 1 and done.stdout == ""
    assert re.search(f"cuda:0.*({operation})", done.stderr)


@pytest.mark.parametrize("fault", ["corrupt=attention", "launch=1", "allocation=1", "allocation=5"])
def test_auto_leaves_a_bad_device_for_the_cpu(serve, small, faults, fault):
    faults.write_text(fault)
    server, cpu = serve(small), serve(small, "--device", "cpu")
    assert re.search("warning.*using the CPU", server.output())
    assert server.logprobs(tokens(9), 5) == cpu.logprobs(tokens(9), 5)


def test_a_fault_ends_requests_with_an_error_and_turns_health_red(serve, small, faults):
    server = serve(small, "--device", "cuda")
    # A loaded model takes no more memory.
    faults.write_text("allocation=1")
    for length in (1, 3, 6, 12, 24, 48, 200):
        assert len(server.complete(tokens(length), 3)["tokens"]) == 3
    faults.write_text("launch=20")

    def ask(salt):
        return server.post("/completion", {"prompt": tokens(3, salt), "ignore_eos": True})

    for reply in [*together(ask, range(3)), ask(3)]:
        assert reply.status_code >= 500 and "CUDA_ERROR_ILLEGAL_ADDRESS" in reply.text
    assert server.get("/health").status_code == 503


def test_a_cache_that_cannot_grow_fails_only_the_request_that_needs_it(serve, model, faults):
    path = model("llama3-8b", "Q8_0", layers=1, context=65536)
    server = serve(path, "--device", "cuda", "-c", 0)
    wanted = server.logprobs(tokens(9), 5)
    faults.write_text("allocation=1")
    reply = server.post("/completion", {"prompt": tokens(17000), "n_predict": 1})
    assert reply.status_code >= 500 and "cannot grow beyond 16384 tokens" in reply.text
    assert server.get("/health").status_code == 200
    assert server.logprobs(tokens(9), 5).keys() == wanted.keys()


def test_a_feature_that_is_turned_off_must_exist(suri, small):
    done = suri("info", small, "--device", "cuda", env={"SURI_GPU_WITHOUT": "graph"}, check=False)
    assert done.returncode == 1 and 'SURI_GPU_WITHOUT names "graph"' in done.stderr


@pytest.fixture
def ferrying(model, monkeypatch):
    """A model and flags with which only the ferry runs experts on the GPU."""
    monkeypatch.setenv("SURI_FERRY_ROWS", "32")
    path = model(
        "qwen3-30b-a3b", "Q8_0", layers=1, width=64, ffn=32, heads=2, kv_heads=1, experts=2
    )
    return [path, "--cpu-moe", "-c", 256]


def test_the_probe_and_the_check_reach_what_is_ferried(suri, ferrying, faults):
    faults.write_text("corrupt=mix_experts")
    done = suri("run", *ferrying, "-p", "a", "-n", 1)
    assert re.search(r"ferried weights computes .*Experts.* using the CPU instead", done.stderr)
    done = suri("check", *ferrying, check=False)
    assert done.returncode == 1 and re.search(r"diverge is \S+ \(ferried\) \(Experts", done.stdout)


def test_what_turns_the_ferry_off(suri, ferrying):
    def plan(*flags, **variables):
        done = suri("info", *ferrying, *flags, env=variables)
        return float(re.search(r"cuda:0.* layer, ([\d.]+) MiB", done.stdout)[1])

    plain = plan(SURI_FERRY_ROWS=None)  # its experts are too small to repay the trip
    assert plain < plan()
    assert plain == plan("--no-op-offload")
    assert plain == plan("--deterministic")
    done = suri("info", *ferrying, env={"SURI_FERRY_ROWS": "0"}, check=False)
    assert done.returncode == 1 and 'SURI_FERRY_ROWS is "0"' in done.stderr


def test_a_fault_in_a_ferried_step_fails_the_request_and_lets_the_server_stop(
    serve, model, faults, monkeypatch
):
    monkeypatch.setenv("SURI_FERRY_ROWS", "32")
    # Only the ferry launches kernels before the last layer, and it has more trips than slots.
    server = serve(model("llama3-8b", "Q8_0", width=64, ffn=32, heads=2, kv_heads=1), "-ngl", 2)
    assert "are ferried" in server.output()
    faults.write_text("launch=3")
    reply = server.post("/completion", {"prompt": tokens(40), "n_predict": 1})
    assert reply.status_code == 500 and "ILLEGAL_ADDRESS" in reply.text
