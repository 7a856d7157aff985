"""Command lines and variables that were written for llama.cpp or KoboldCpp."""

import json
import shlex
import shutil

import pytest

import harness
from harness import sentence, wait_until


@pytest.fixture
def refusal(suri, model):
    def run(command, flags, **options):
        done = suri(command, model(), *shlex.split(flags), check=False, **options)
        assert done.returncode == 2 and done.stderr.count("\n") == 1, done.stderr
        return done.stderr

    return run


@pytest.fixture
def reply(suri, model):
    usual = ["-p", "U", "-n", 12, "-s", 1, "--ignore-eos", "-t", 1]
    return lambda flags: suri("run", model(), *usual, *shlex.split(flags)).stdout


def loaded(server):
    entries = server.get("/v1/models").json()["data"]
    return [entry["id"] for entry in entries if entry["status"]["value"] == "loaded"]


def test_one_error_names_every_problem(refusal):
    flags = "--frobnicate -3 --ctx-sise 5 --whatsit=1 --flash -dr a --ssl a b -sys S --port x"
    error = refusal("serve", flags)
    unknown = "--frobnicate, --ctx-sise (did you mean --ctx-size?), --whatsit, --flash (did you"
    assert f"unknown options {unknown}" in error
    for problem in ("--docker-repo cannot", "--ssl cannot", "--system-prompt", "--port takes"):
        assert problem in error


def test_flags_that_change_no_answer(reply):
    llama = (
        "--swa-full -cram 0 -ctxcp 8 --fit-target 1024 -ts 3,1 --draft-p-min 0.5 -ngld 99 -mli "
        "--spec-type none --spec-draft-n-max 4 -lm none --log-colors --in-prefix '' --no-ui "
        "--yarn-ext-factor -1.0 -ot exps=CPU --context-shift"
    )
    kobold = (
        "--usecublas normal mmq --usevulkan --tensor_split 1.5 1 --flashattention --noshift "
        "--ropeconfig 0 10000 --quantkv 0 --moecpu --debugmode 1 --skiplauncher --quiet "
        "--jinjathink default --reasoningeffort default --noswa --draftgpusplit 1 1 --genlimit 0 "
        "--visionmaxtokens -1"
    )
    assert reply(llama) == reply(kobold) == reply("")


@pytest.mark.parametrize(
    "theirs, ours",
    [
        ("--quantkv 2", "-ctk q4_0 -ctv q4_0"),
        ("--ropeconfig 0.25 100", "--rope-freq-scale 0.25 --rope-freq-base 100"),
        ("--defaultgenamt 3", "-n 3"),
        (
            "--samplers 'temp;adaptive_p;' --top-k 1 --temp 9",
            "--top-k 0 --top-p 1 --min-p 0 --temp 9",
        ),
        ("--sampler-seq kt --top-k 3 --min-p 1 --temp 9", "--top-k 3 --top-p 1 --min-p 0 --temp 9"),
    ],
)
def test_flags_that_are_translated(reply, theirs, ours):
    assert reply(theirs) == reply(ours) != reply("")


def test_useclblast_chooses_opencl(suri, model):
    def error(*numbers):
        no_driver = {"OCL_ICD_VENDORS": "/nonexistent"}
        flags = ["-p", "U", "--useclblast", *numbers]
        return suri("run", model(), *flags, env=no_driver, check=False).stderr

    assert "OpenCL" in error() and "OpenCL" in error(0, 0) and "OpenCL" in error(1, 0)
    assert "a platform's number and a device's" in error(0)


def test_tensor_patterns_place_experts(suri, model, cuda_emulator):
    def plan(*flags):
        shown = suri(
            "info", model("qwen3-30b-a3b", layers=3), "--device", "cuda", "-c", 256, *flags
        )
        return [
            line.split(" of ")[0] for line in shown.stdout.splitlines() if line.endswith("free")
        ]

    none, two, all_ = plan(), plan("--n-cpu-moe", 2), plan("--cpu-moe")
    assert none != two != all_ != none
    assert plan("-ot", ".ffn_.*_exps.=CPU") == all_
    assert plan("-ot", "up_exps=CPU,down_exps=CPU", "-ot", "gate_exps=CPU") == all_
    assert plan("-ot", r"blk\.(0|1)\.ffn_(up|down|gate)_exps\.weight=CPU") == two
    assert plan("-ot", "per_layer_token_embd.weight=CPU") == none
    # A layer's experts move together, and with those of the layers before.
    assert plan("-ot", ".ffn_(up|down)_exps.=CPU") == all_
    assert plan("-ot", r"blk\.1\.ffn_up_exps=CPU") == two


@pytest.mark.parametrize(
    "rule, cause",
    [
        ("ffn_=CPU", "no expert"),
        ("exps=CUDA0", "=CPU"),
        ("experts=CPU", "matches no"),
        ("(=CPU", "regular expression"),
        (r"(.*)*\d\d\d\d=CPU", "too complex"),
    ],
)
def test_any_other_placement_is_refused(refusal, rule, cause):
    error = refusal("info", "-ot " + shlex.quote(rule))
    assert cause in error and "--override-tensor" in error and "--n-cpu-moe N" in error


def test_a_kobold_server(suri, model, build_dir):
    port = harness.free_port()
    flags = ["--password", "a,b", "--multiuser", "--quiet"]
    with harness.Server([build_dir / "suri", "serve"], model(), "--port", port, *flags) as server:
        keys = [{"x-api-key": key} for key in ("a", "a,b")]
        assert [server.get("/props", headers=key).status_code for key in keys] == [401, 200]
        assert f"127.0.0.1:{port}" in suri("serve", model(), port, check=False).stderr


def test_kobolds_flags_reach_the_server(serve, seeing, monkeypatch):
    template = "{{ enable_thinking }} {{ reasoning_effort }} {{ cake }}{{ messages[0].content }}"
    server = serve(
        seeing.model,
        *["--chat-template", template, "--jinja_kwargs", '{"cake": 1}', "--jinjathink", "false"],
        *["--reasoningeffort", "low", "--loramult", 0.5, "--lora", seeing.adapters[0]],
    )
    shown = server.ask("/apply-template", messages=[{"role": "user", "content": "."}])
    assert shown["prompt"] == "False low 1."
    assert server.get("/lora-adapters").json()[0]["scale"] == 0.5

    monkeypatch.setenv("KCPP_PASSWORD", "a,b")
    locked = serve(seeing.model)
    keys = [{"x-api-key": key} for key in ("a", "a,b")]
    assert [locked.get("/props", headers=key).status_code for key in keys] == [401, 200]


def test_nobostoken_shortens_a_prompt_by_its_bos(serve, model, tmp_path):
    keys = {"tokenizer.ggml.add_bos_token": lambda _: True}
    path = harness.rewrite(model(), tmp_path / "bos.gguf", keys)
    usual, bare = (
        serve(path, *flags).ask("/tokenize", content="ab", add_special=True)["tokens"]
        for flags in ([], ["--nobostoken"])
    )
    assert usual[1:] == bare


@pytest.mark.parametrize("level, kind", [(1, "q8_0"), (3, "bf16")])
def test_quantkv_is_a_cache_type(serve, model, level, kind):
    def chances(*flags):
        return serve(model(), "-t", 1, *flags).logprobs(harness.tokens(20), 5)

    assert chances("--quantkv", level) == chances("-ctk", kind, "-ctv", kind) != chances()


def test_a_variable_yields_to_suris_own_and_to_a_flag(suri, model, refusal):
    env = {"LLAMA_ARG_MODEL": model(), "LLAMA_ARG_CTX_SIZE": 300, "LLAMA_ARG_UBATCH": 32}
    env |= {"LLAMA_ARG_SSL_KEY_FILE": "only for a server", "LLAMA_ARG_THREADS": ""}
    done = suri("info", env=env)
    assert "300 tokens" in done.stdout and "up to 32 tokens" in done.stdout
    assert "LLAMA_ARG_CTX_SIZE" in done.stderr
    assert "400 tokens" in suri("info", env=env | {"SURI_CONTEXT": 400}).stdout
    shown = suri("info", model("qwen3-4b"), "-c", 500, env=env).stdout
    assert "qwen3" in shown and "500 tokens" in shown
    assert "LLAMA_ARG_SSL_KEY_FILE cannot take effect" in refusal("serve", "", env=env)
    for name in ("LLAMA_ARG_N_PARALLEL", "LLAMA_ARG_MLOCK"):
        assert f"{name} takes" in refusal("info", "", env={name: "lots"})


def test_variables_of_the_server(serve, model, monkeypatch):
    variables = {
        "MODEL": model(),
        "ALIAS": "tea, chai",
        "UI": 0,
        "TOP_K": 7,
        "CHAT_TEMPLATE": "gemma",
    }
    for name, value in variables.items():
        monkeypatch.setenv(f"LLAMA_ARG_{name}", str(value))
    server = serve(None)
    (entry,) = server.get("/v1/models").json()["data"]
    assert (entry["id"], entry["aliases"]) == ("tea", ["tea", "chai"])
    assert server.get("/").status_code == 404
    props = server.get("/props").json()
    assert props["default_generation_settings"]["params"]["top_k"] == 7
    assert "<start_of_turn>" in props["chat_template"]


def test_an_older_name_of_a_variable(serve, model, monkeypatch):
    monkeypatch.setenv("LLAMA_CHAT_TEMPLATE_KWARGS", '{"cake": "scone"}')
    server = serve(model(), "--chat-template", "{{ cake }}{{ messages[0].content }}")
    shown = server.ask("/apply-template", messages=[{"role": "user", "content": "."}])
    assert shown["prompt"] == "scone."


def test_each_alias_reaches_its_model_and_no_two_share_one(suri, serve, model):
    server = serve(model(), "-a", "tea,chai", "-m", model("qwen3-4b"))
    assert server.ask("/api/show", model="Chai:latest")["details"]["family"] == "llama"
    words = [model(), "-a", "a,b", model("qwen3-4b"), "-a", "c,b", "--port", 0]
    assert 'both named "b"' in suri("serve", *words, check=False).stderr


def test_a_folder_of_models_with_one_loaded_at_a_time(serve, model, tmp_path, monkeypatch, refusal):
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "none"))
    monkeypatch.setenv("SURI_CACHE", str(tmp_path / "none"))
    (tmp_path / "nested").mkdir()
    shutil.copy(model(), tmp_path / "flat.gguf")
    shutil.copy(model(), tmp_path / "nested/inner.gguf")
    server = serve(None, "--models-dir", tmp_path, "--models-max", 1)
    for name, stem in [("flat", "flat"), ("nested", "inner")]:
        assert server.complete("a", 1, model=name)["model"] == stem
        assert loaded(server) == [stem]
    assert "not both" in refusal("serve", f"--models-dir {tmp_path}")
    assert "takes a folder" in refusal("serve", f"--models-dir {tmp_path}/absent")


def test_an_idle_model_sleeps_and_wakes(serve, model):
    server = serve(model(), "--sleep-idle-seconds", 1)
    wait_until(lambda: "as it was idle" in server.output())
    assert server.get("/health").ok and loaded(server) == []
    assert len(server.complete("a", 2)["tokens"]) == 2
    wait_until(lambda: server.output().count("as it was idle") == 2)


def test_preserved_reasoning_reaches_the_template(serve, model):
    template = (
        "{{ preserve_thinking }} {{ clear_thinking }} {{ drop_thinking }}{{ messages[0].content }}"
    )
    given = json.dumps({"drop_thinking": 5})
    flags = ["--chat-template", template, "--reasoning-preserve", "--chat-template-kwargs", given]
    shown = serve(model(), *flags).ask(
        "/apply-template", messages=[{"role": "user", "content": "."}]
    )
    assert shown["prompt"] == "True False 5."


def test_a_long_input_to_embed_is_cut_or_told_how(serve, model):
    usual, cutting = (serve(model("nomic-embed"), "-c", 32, *more) for more in ([], ["--truncate"]))
    body = {"input": sentence(50)}
    refused = [
        usual.post("/v1/embeddings", body),
        cutting.post("/embedding", body | {"truncate": False}),
    ]
    for answer in refused:
        advice = answer.json()["error"]["message"]
        assert "50 tokens" in advice and '"truncate": true' in advice and "--truncate" in advice
    cut = cutting.ask("/v1/embeddings", **body)
    assert cut == usual.ask("/v1/embeddings", truncate=True, **body)
    assert cut["usage"]["prompt_tokens"] == 32
