"""`suri run` without a terminal: inputs, flags and errors."""

import os
import subprocess

import pytest

from harness import rewrite, write_scripted

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture
def answer(suri, model):
    """The reply of a random-weight model, which changes with any change to the prompt."""
    greedy = ["--temp", 0, "-n", 12, "--ignore-eos", "-c", 512]
    return lambda *flags, **options: suri("run", model(), *greedy, *flags, **options).stdout


@pytest.mark.windows
def test_only_the_answer_goes_to_stdout(suri, tmp_path):
    path = write_scripted(tmp_path / "m.gguf", [b"caf\xc3", b"\xa9", b"!"])
    done = suri("run", "-m", path, "-p", "Q", "--temp", 0)
    assert done.stdout == "café!\n"
    assert 0 < len(done.stderr.splitlines()) <= 5
    assert suri("run", path, "-p", "Q", "--temp", 0, "-r", "é", "-r", "[a,b]").stdout == "caf\n"


@pytest.mark.windows
def test_ways_to_give_a_prompt(answer, tmp_path):
    expected = answer("-p", "one\n\ntwo é")
    assert answer("-p", "one\ntwo é") != expected
    assert answer("--prompt=one\\n\\ntwo é") == expected
    assert answer("-p", "one\\n\\ntwo é", "--no-escape") != expected
    assert answer(input="one\n\ntwo é\n") == expected
    assert answer("-p", "one", input="two é\n") == expected
    for saved in ("one\n\ntwo é", "\ufeffone\r\n\r\ntwo é\r\n", "one\r\rtwo é \r\r"):
        (tmp_path / "prompt.txt").write_bytes(saved.encode())
        assert answer("-f", tmp_path / "prompt.txt") == expected


@pytest.mark.slow
def test_a_silent_pipe_is_never_left_out(build_dir, model, answer):
    flags = ["--temp", "0", "-n", "12", "--ignore-eos", "-p", "one"]
    command = [build_dir / "suri", "run", model(), *flags]
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with (
        subprocess.Popen([*command, "-f", "-"], **pipes) as patient,
        subprocess.Popen(command, **pipes) as hasty,
    ):
        assert hasty.wait(timeout=60) == 1 and hasty.stdout.read() == b""
        assert b"`-f -`" in hasty.stderr.read()
        assert patient.communicate(b"two")[0].decode() == answer("-p", "one\n\ntwo")


def test_every_prompt_and_file_is_in_the_message(answer, tmp_path):
    for name in "cd":
        (tmp_path / name).write_text(name + "\n")
    flags = ["-f", tmp_path / "c", "-p", "a", "-p", "b", "-f", tmp_path / "d"]
    assert answer(*flags, input="e") == answer("-p", "\n\n".join("abcde"))


@pytest.mark.parametrize("redirection", ["<&-", "0>/dev/null"], ids=["closed", "nohup"])
def test_unreadable_input_is_no_input(build_dir, model, redirection):
    command = [build_dir / "suri", "run", model(), "-p", "U", "-n", "2", "-l", "97+100"]
    assert subprocess.check_output(["sh", "-c", f'"$@" {redirection}', "sh", *command]) == b"aa\n"


def test_blank_input_is_no_input(suri, model, answer):
    assert answer("-p", "U", input="\n") == answer("-p", "U")
    assert "no prompt" in suri("run", model(), input="\n", check=False).stderr


@pytest.mark.windows
def test_piped_turns_are_read_as_text_files_are(suri, model, answer):
    assert answer("-i", input="\ufeffa\r\n \r\nb\r\n/exit\r\nc") == answer("-i", input="a\nb")
    done = suri("run", model(), "-i", input=b"caf\xe9\n", check=False)
    assert done.returncode == 1 and "not UTF-8 on line 1" in done.stderr


@pytest.mark.parametrize("encoding, word", [("utf-16", "UTF-16"), ("cp1252", "line 2")])
@pytest.mark.windows
def test_other_encodings_get_a_message(suri, model, tmp_path, encoding, word):
    (tmp_path / "prompt.txt").write_text("one\ncafé", encoding=encoding)
    done = suri("run", model(), "-f", tmp_path / "prompt.txt", check=False)
    assert done.returncode == 1
    assert word in done.stderr and "prompt.txt" in done.stderr


def test_the_template_wraps_the_messages(answer):
    chatml = (
        "<|im_start|>system\nS<|im_end|>\n<|im_start|>user\nU<|im_end|>\n<|im_start|>assistant\n"
    )
    assert answer("-sys", "S", "-p", "U") == answer("-no-cnv", "-p", chatml)


def test_a_model_without_a_template_continues_the_text(suri, answer, model, tmp_path):
    bare = rewrite(model(), tmp_path / "bare.gguf", {"tokenizer.chat_template": None})
    flags = ["-p", "U", "--temp", 0, "-n", 12, "--ignore-eos"]
    assert suri("run", bare, *flags).stdout == answer("-no-cnv", "-p", "U")
    assert suri("run", bare, *flags, "-cnv").stdout == answer("-p", "U")


@pytest.mark.parametrize(
    "flags",
    [
        "-b 0 -ub -5 -ngl all -fa",
        "-b 1 -ub 4096 -fa off -ngl auto",
        "--batch-size 99999999999999999999 --ubatch-size 2147483647 --n-gpu-layers -1",
        "-fa 1 -t -1 -s -1 -np -1 -c 0 --color",
        "--flash-attn auto --threads 3 --parallel 2 --mlock --no-mmap --color off",
        "--keep 48 --no-context-shift --no-webui --temp 2 --temp 0",
        "--jinja --no-warmup --no-display-prompt -st -fit off -tb 4 --top_k 3 --device none",
    ],
)
def test_flags_that_change_no_answer(answer, flags):
    assert answer(*flags.split(), "-p", "U") == answer("-p", "U")


@pytest.mark.parametrize(
    "flags",
    [
        "--rope-freq-base 100",
        "--rope-freq-scale 0.25",
        "--override-kv general.name=str:a,b,llama.rope.freq_base=float:100",
        "--temp 2 -s 1 --top-k 0 --top-p 1 --min-p 0 --typical 0.9",
        "--temp 2 -s 1 --mirostat 2 --mirostat-lr 0.2 --mirostat-ent 8",
        "--xtc-probability 1 --xtc-threshold 0.001",
        "--presence-penalty -50",
        "--frequency-penalty -50 --repeat-last-n -1",
        "--repeat-penalty 0.01",
    ],
)
def test_flags_that_change_the_answer(answer, flags):
    assert answer(*flags.split(), "-p", "U") != answer("-p", "U")


@pytest.mark.parametrize(
    "key", ["llama.rope.freq_bsae", "qwen2.rope.freq_bsae", "tokenizer.freq_bsae"]
)
def test_a_mistyped_override_is_refused_by_name(suri, model, key):
    overrides = f"llama.rope.freq_base=float:100,{key}=float:100"
    done = suri("run", model(), "--override-kv", overrides, "-p", "U", check=False)
    assert done.returncode == 1 and "freq_bsae" in done.stderr.splitlines()[-1]
    assert "freq_base" not in done.stderr


@pytest.mark.windows
def test_seed_bias_and_dry(answer):
    first, again, other = (answer("-p", "U", "--temp", 1, "-s", seed) for seed in (5, 5, 6))
    assert first == again != other
    assert answer("-p", "U", "-l", "97+30", "-l", "98+60", "-l", "98-inf") == "a" * 12 + "\n"
    dry = ["--dry-multiplier", 99, "--dry-base", 2, "--dry-allowed-length", 3]
    assert "a" * 6 not in answer("-p", "U", "-l", "97+30", *dry, "--dry-sequence-breaker", "none")


def test_a_value_may_look_like_a_flag(answer):
    assert answer("-p", "-ngl") == answer(input="-ngl")


@pytest.mark.parametrize("limit", [-1, -2])
def test_a_reply_stops_when_the_context_is_full(suri, model, limit):
    done = suri("run", model(), "-p", "U", "-c", 64, "-n", limit, "--ignore-eos")
    assert done.stdout and "context is full" in done.stderr


def test_piped_lines_are_turns_and_old_ones_are_dropped(suri, model):
    flags = ["-i", "-p", "first", "-c", 96, "-n", 3, "-l", "97+100"]
    done = suri("run", model(), *flags, input="next\n" * 9)
    assert done.stdout == "aaa\n" * 10
    assert "oldest turn" in done.stderr
    assert suri("run", model(), *flags, "-st", input="next\n").stdout == "aaa\n"
    done = suri("run", model(), *flags, "--no-context-shift", input="next\n" * 9, check=False)
    assert done.returncode == 1 and "no room" in done.stderr and "dropped" not in done.stderr


def test_keep_holds_on_to_the_first_turn(suri, model, tmp_path):
    (tmp_path / "t.jinja").write_text(
        "{% if messages[0].content != 'first' %}{{ raise_exception('lost') }}{% endif %}"
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    flags = ["run", model(), "-i", "-p", "first", "-c", 32, "-n", 3, "-l", "97+100"]
    flags += ["--chat-template-file", tmp_path / "t.jinja"]
    assert "lost" in suri(*flags, input="next\n" * 9, check=False).stderr
    done = suri(*flags, "--keep", -1, input="next\n" * 9)
    assert done.stdout == "aaa\n" * 10 and "dropped" in done.stderr


@pytest.mark.parametrize(
    "words, status, expected",
    [
        ("", 2, "no command"),
        ("walk", 2, "walk"),
        ("run -p U", 2, "no model"),
        ("run MODEL", 2, "no prompt"),
        ("run MODEL -p", 2, "-p needs a value"),
        ("run MODEL MODEL", 2, "give one model"),
        ("run MODEL -p U extra", 2, '"extra"; a text goes in quotes after -p'),
        ("-m MODEL -p U", 2, "suri run -m"),
        ("tokenize MODEL -p U -f /dev/null", 2, "not both"),
        ("tokenize MODEL -p U --stdin", 2, "not both"),
        ("perplexity MODEL -f a -f b", 2, "one -f"),
        ("run MODEL -m other -p U", 2, "one model"),
        ("info -m MODEL -hf owner/repo", 2, "one model"),
        ("pull owner/repo -hff a -hff b", 2, "one -hff"),
        ("run MODEL -p U -md a -md b", 2, "one draft model"),
        ("run MODEL -p U -sys a -sys b", 2, "one system message"),
        ("run MODEL -p U -sys a -sysf b", 2, "one system message"),
        ("run MODEL -p U --grammar a --grammar-file b", 2, "one grammar"),
        ("run MODEL -p U -j {} -j true", 2, "one JSON Schema"),
        ("embed MODEL -o a -o b", 2, "one output"),
        ("embed MODEL --field a --field b", 2, "one field"),
        ("embed MODEL --field a --input-format text", 2, "--field"),
        ("embed MODEL -p U -sys S", 2, "cannot apply --system-prompt"),
        ("tokenize MODEL -p U -cnv", 2, "cannot apply --conversation"),
        ("serve MODEL -sysf a", 2, "cannot apply --system-prompt-file"),
        ("serve MODEL -p 8080", 2, "cannot apply --prompt"),
        ("convert MODEL out --override-kv a=int:1", 2, "cannot apply --override-kv"),
        ("convert MODEL out --rope-scale 2", 2, "cannot apply --rope-scale"),
        ("check MODEL -p U", 2, "cannot apply --prompt"),
        ("pull MODEL -md small", 2, "cannot apply --model-draft"),
        ("bench MODEL -md small", 2, "cannot apply --model-draft"),
        ("bench MODEL --draft 4", 2, "cannot apply --draft-max"),
        ("bench MODEL -ngl 0,99", 2, "one value of --gpu-layers"),
        ("bench MODEL -ub 16 -ub 32", 2, "one value of --ubatch-size"),
        ("run MODEL -p U --lora-scaled a.gguf", 2, "--lora-scaled"),
        ("run MODEL -p U --temp warm", 2, "--temp"),
        ("run MODEL -p U -c 99999999999", 2, "--ctx-size"),
        ("run MODEL -p U -l 5", 2, "--logit-bias"),
        ("convert MODEL", 2, "OUTPUT"),
        ("run absent.gguf -p U", 1, "absent.gguf"),
        ("run MODEL -f absent.txt", 1, "absent.txt"),
        ("run MODEL -f /dev/null", 1, "no text"),
        ("run MODEL -p U -ctk q3_3", 1, "q3_3"),
        ("run MODEL -p U --device abacus", 1, "abacus"),
        ("run MODEL -p U -l 999999+1", 1, "999999"),
        ("run MODEL -p 12345678 -no-cnv -c 8", 1, "8 tokens"),
    ],
)
def test_errors_are_one_line(suri, model, words, status, expected):
    done = suri(*(model() if word == "MODEL" else word for word in words.split()), check=False)
    assert (done.returncode, done.stdout) == (status, "")
    last = done.stderr.splitlines()[-1]
    assert last.startswith("suri: error: ") and expected in last


def test_closed_output_ends_quietly_and_a_full_disk_does_not(build_dir, model):
    def run(output):
        command = [build_dir / "suri", "run", model(), "-p", "U", "--ignore-eos"]
        return subprocess.run(
            command, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.PIPE, timeout=60
        )

    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as closed, open("/dev/full", "w") as full:
        quiet, failed = run(closed), run(full)
    assert quiet.returncode == 0 and b"error" not in quiet.stderr
    assert failed.returncode == 1 and b"cannot write" in failed.stderr


@pytest.mark.slow
def test_a_real_model_answers(suri, hub_snapshot):
    hub_snapshot(SMOL)
    assert "Paris" in suri("run", SMOL, "-p", "What is the capital of France?", "--temp", 0).stdout
