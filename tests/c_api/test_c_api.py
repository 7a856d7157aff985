import os
import subprocess

import harness


def test_c_api(build_dir, model, tmp_path):
    pieces = [b"<think>", b"Hm", b"</think>", b"Paris", b",", b" France"]
    recommended = {"general.sampling.temp": 5.0, "general.sampling.mirostat": 2}
    prompts = {"suri.embedding.prompt_names": ["query"], "suri.embedding.prompts": ["Find: "]}
    models = {
        "DECODER": model(),
        "SHORT_CONTEXT": model(context=128),
        "ENCODER": model("nomic-embed", "F16"),
        "RECOMMENDING": harness.extended(model(), tmp_path / "keys.gguf", recommended | prompts),
        "SCRIPTED": harness.write_scripted(tmp_path / "scripted.gguf", pieces),
    }
    done = subprocess.run(
        [build_dir / "c_api_test", "--gtest_brief=1"],
        env=os.environ | {name: str(path) for name, path in models.items()},
        capture_output=True,
        timeout=600,
    )
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")
