"""What the chat's commands do to the prompt and to files. A pipe gives them as a terminal does."""

import json
import os

import pytest

from seeing import QUESTION

ASKED = {"role": "user", "content": "Tea?"}
ANSWERED = {"role": "assistant", "content": "Yes."}
ASCII_ONLY = [f"--logit-bias={byte}-inf" for byte in [*range(33), *range(127, 256)]]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run(suri, model):
    """run(*flags, lines=...) -> the finished chat. A line is a turn or a command."""

    def chat(*flags, lines=(), check=True):
        usual = ["--temp", 0, "-n", 8, "--ignore-eos", "-t", 1, *ASCII_ONLY]
        more = ["-i"] if lines else []
        return suri("run", model(), *usual, *flags, *more, input="\n".join(lines), check=check)

    return chat


def test_a_question_follows_the_model(run, suri, model):
    expected = run("-p", r"Why C:\new?", "--no-escape").stdout
    assert run(r"Why C:\new?").stdout == run("Why", r"C:\new?").stdout == expected
    usual = ["--temp", 0, "-n", 8, "--ignore-eos", "-t", 1, *ASCII_ONLY]
    assert suri("run", *usual, "-m", model(), "Why", "--", r"C:\new?").stdout == expected
    flags = ["run", model(), "--temp", 0, "-n", 8, *ASCII_ONLY]
    assert suri(*flags, "Sum up:", input="a\n").stdout == suri(*flags, "-p", "Sum up:\n\na").stdout


def test_system_and_set_act_as_the_flags_do(run):
    flags = ["-sys", "Be brief.", "--temp", 9, "--top-k", 5, "-s", 3, "-n", 11]
    commands = ["/system Be brief.", "/set temp 9", "/set parameter top_k 5", "/set seed 3"]
    expected = run(*flags, "Tea?").stdout
    assert run(lines=[*commands, "/set max_tokens 11", "Tea?"]).stdout == expected
    plain = run("Tea?").stdout
    assert run("-sys", "Be brief.", lines=['/system ""', "Tea?"]).stdout == plain != expected
    assert (
        run(lines=[f"/set stop {plain[4:7]}", "Tea?"]).stdout == plain.split(plain[4:7])[0] + "\n"
    )


def test_retry_replaces_the_reply_even_with_a_seed(run, tmp_path):
    done = run("--temp", 9, "-s", 3, lines=["Tea?", "/retry", "/save chat.json"])
    first, second = done.stdout.splitlines()
    saved = json.loads((tmp_path / "chat.json").read_text())["messages"]
    assert first != second
    assert [message["content"].strip() for message in saved] == ["Tea?", second.strip()]


def test_think_reaches_the_template(run):
    template = (
        "{% if messages[-1].content == 'tell' %}"
        "{{ raise_exception('is ' ~ enable_thinking ~ ' ' ~ reasoning_effort ~ '.') }}{% endif %}"
        "{% for m in messages %}{{ m.content }}{% endfor %}"
    )
    for flag, command, expected in [
        ("off", "/think", "is True ."),
        ("on", "/think off", "is False ."),
        ("on", "/set nothink", "is False ."),
        ("off", "/think high", "is True high."),
    ]:
        flags = ["--chat-template", template, "--reasoning", flag]
        assert expected in run(*flags, lines=[command, "tell"], check=False).stderr


def test_read_adds_a_file_to_the_next_message_only(run, tmp_path):
    (tmp_path / "my notes.txt").write_bytes("\ufeffé one\r\ntwo\r\n\r\n".encode())
    run(lines=["Hi", "/read my notes.txt", "/retry", "Sum up.", "More.", "/save chat.json"])
    saved = json.loads((tmp_path / "chat.json").read_text())["messages"]
    expected = ["Hi", "File my notes.txt:\né one\ntwo\n\nSum up.", "More."]
    assert [message["content"] for message in saved[::2]] == expected


def test_read_refuses_what_it_cannot_use(run, tmp_path):
    (tmp_path / "long.txt").write_text("ab cd " * 200)
    (tmp_path / "wide.txt").write_text("tea", encoding="utf-16")
    os.mkfifo(tmp_path / "pipe")
    for name, cause in [("long.txt", "raise -c"), ("wide.txt", "UTF-16"), ("pipe", "pipe")]:
        done = run("-c", 128, lines=[f"/read {name}", "Tea?"], check=False)
        assert done.returncode == 1 and cause in done.stderr and done.stdout == ""


def test_a_loaded_chat_goes_on_as_if_it_had_not_stopped(run):
    whole = run("-sys", "Be brief.", lines=["Tea?", "/save chat.json", "Milk?"]).stdout
    resumed = run("-sys", "Other.", lines=["Hm", "/load chat.json", "Milk?"]).stdout
    assert resumed.splitlines()[-1] == whole.splitlines()[-1] != run("Milk?").stdout.strip("\n")


def test_pictures_are_saved_and_loaded(suri, seeing):
    def chat(*lines):
        return suri("run", seeing.model, *seeing.flags, "-i", input="\n".join(lines)).stdout

    answer = chat(f"/image {seeing.cat}", QUESTION, "/save chat.json")
    assert chat("/load chat.json", "/retry") == answer != chat(QUESTION)


def test_save_replaces_a_chat_in_one_step_and_nothing_else(run, model, tmp_path):
    run(lines=["Tea?", "/save chat.json"])
    before = (tmp_path / "chat.json").read_text()
    os.link(tmp_path / "chat.json", tmp_path / "old.json")
    run(lines=["Milk?", "/save chat.json"])
    assert (tmp_path / "old.json").read_text() == before != (tmp_path / "chat.json").read_text()

    (tmp_path / "notes.txt").write_text("mine")
    size = model().stat().st_size
    for target in ("notes.txt", model(), "absent/chat.json"):
        assert run(lines=[f"/save {target}"], check=False).returncode == 1
    assert (tmp_path / "notes.txt").read_text() == "mine" and model().stat().st_size == size
    assert sorted(os.listdir(tmp_path)) == ["chat.json", "notes.txt", "old.json"]


@pytest.mark.parametrize(
    "content, cause",
    [
        ('{"messages":\n[', "line 2"),
        ("[" * 100_000 + "]" * 100_000, '"role" must be a text'),
        ({"messages": [], "temperature": 2}, '"temperature" is not supported'),
        ([ASKED], "has no reply"),
        ([ASKED, ASKED], 'message 2: its role is "user"'),
        ([ASKED, ANSWERED | {"tool_calls": [{}]}], '"tool_calls" is not supported'),
        ([ASKED | {"content": [{"type": "input_audio"}]}, ANSWERED], "input_audio"),
    ],
    ids=range(7),
)
def test_load_names_what_is_wrong(run, tmp_path, content, cause):
    (tmp_path / "c.json").write_text(content if isinstance(content, str) else json.dumps(content))
    done = run(lines=["/load c.json"], check=False)
    assert done.returncode == 1 and "c.json" in done.stderr and cause in done.stderr


def test_an_unknown_command_ends_a_script(run):
    done = run(lines=["/sytem Be brief.", "Tea?"], check=False)
    assert done.returncode == 1 and "/sytem" in done.stderr and done.stdout == ""
