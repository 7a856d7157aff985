"""The terminal chat as it looks on a screen: pasting, quotes, commands and wrapping."""

import json
import textwrap
from contextlib import ExitStack

import pytest

from harness import write_scripted
from terminal import Tmux

SAYS_AAA = ["-n", 3, "-l", "97+100"]
BLOCK = '/* tea */\n\tint cups = 2; \\\n\n"""é猫"""\n/bye'


@pytest.fixture
def chat(build_dir, tmp_path):
    with ExitStack() as stack:

        def start(*args, **window):
            command = [build_dir / "suri", "run", *args, "--temp", 0, "-t", 1]
            tmux = Tmux(command, tmp_path, **window)
            stack.callback(tmux.close)
            tmux.wait_for(">")
            return tmux

        yield start


def sent(tmux):
    """What the model has been given, but for its own replies."""
    assert tmux.say("/save chat.json")[0].startswith("Saved")
    messages = json.loads((tmux.folder / "chat.json").read_text())["messages"]
    return [message["content"] for message in messages if message["role"] != "assistant"]


def test_a_pasted_block_is_one_message_and_waits_for_enter(chat, model):
    tmux = chat(model(), *SAYS_AAA)
    tmux.press("-l", "<>")
    tmux.press("Left")
    tmux.paste(BLOCK)
    assert tmux.wait_for(". /bye>")[-5:] == [
        "> </* tea */",
        ".       int cups = 2; \\",
        ".",
        '. """é猫"""',
        ". /bye>",
    ]
    assert tmux.say("!") == ["aaa"]
    tmux.paste("one line")
    tmux.wait_for("> one line")
    assert tmux.say() == ["aaa"]
    tmux.paste("from\r\nWindows\r\n")
    tmux.wait_for(".")
    assert tmux.say() == ["aaa"]
    assert sent(tmux) == [f"<{BLOCK}>!", "one line", "from\nWindows"]


def test_a_long_paste_arrives_whole_even_if_the_terminal_does_not_mark_it(chat, model):
    text = "\n".join(f"line {number} " + "ab " * 20 for number in range(100)) + "\nend"
    # Under the sanitizers, only so small a model reads that much in good time.
    small = model(layers=1, heads=1, kv_heads=1, head_size=32, width=32, ffn=32)
    tmux = chat(small, *SAYS_AAA, "-c", 16384)
    for marked in (True, False):
        tmux.paste(text, marked)
        tmux.wait_for(". end")
        assert tmux.say() == ["aaa"]
        assert sent(tmux) == [text]
        tmux.say("/clear")


def test_triple_quotes_and_backslashes_continue_a_message(chat, model):
    tmux = chat(model(), *SAYS_AAA)
    for line in ['/system """', "Be", "brief."]:
        tmux.say(line, prompt=".")
    tmux.say('"""')
    for line in ['"""/bye', "", "C:\\"]:
        assert tmux.say(line, prompt=".") == []
    assert tmux.say('last"""') == ["aaa"]
    assert tmux.say('"""/help"""') == ["aaa"]
    assert tmux.say('"""Doc.""" def f()') == ["aaa"]
    tmux.say("a\\", prompt=".")
    assert tmux.say("b") == ["aaa"]
    tmux.say('"""never mind', prompt=".")
    tmux.press("C-c")
    tmux.wait_for(">")
    assert sent(tmux) == ["Be\nbrief.", "/bye\n\nC:\\\nlast", "/help", '"""Doc.""" def f()', "a\nb"]


def test_no_command_reaches_the_model(chat, model):
    tmux = chat(model(), *SAYS_AAA)
    shown = tmux.say("/help")
    for name in ("bye", "clear", "retry", "system", "set", "think", "read", "save", "load"):
        assert any(line.startswith(f"  /{name} ") for line in shown)
    for line, cause in [
        ("/hlep me", "unknown command /hlep"),
        ("/", "unknown command"),
        ("/retry", "no reply yet"),
        ("/clear all", "takes nothing"),
        ("/set heat 2", 'no setting "heat"'),
        ("/set temperature hot", 'not "hot"'),
        ("/think", "no template"),
        ("/read absent.txt", "absent.txt"),
        ("/load", "needs the name"),
    ]:
        shown = "".join(tmux.say(line))
        assert shown.startswith("suri: error: ") and cause in shown
    assert tmux.say("/usr/bin is what?") == tmux.say(" /hlep") == ["aaa"]
    assert tmux.say("/set parameter num_predict 5") == ["num_predict is now 5."]
    assert tmux.say("/retry") == ["aaaaa"]
    assert sent(tmux) == ["/usr/bin is what?", " /hlep"]
    tmux.say("/bye", prompt="exit status 0")


def test_a_reply_wraps_at_words_but_code_does_not(chat, tmp_path):
    prose = (
        "The kettle sings while seven cups wait on a tray, and nobody remembers who wanted milk."
    )
    code = "print(cups, kettle, tray, milk, sugar)"
    # Tokens end in the middle of words.
    text = f"{prose}\n```\n{code}\n```\n{'猫犬' * 3}鳥魚馬牛羊豚鹿熊狐狸兎\n/{'0123456789' * 4} end"
    pieces = [text[start : start + 7].encode() for start in range(0, len(text), 7)]
    tmux = chat(write_scripted(tmp_path / "m.gguf", pieces), columns=30)
    shown = tmux.say("Q")
    expected = [*textwrap.wrap(prose, 29), "```", code[:30], code[30:], "```"]
    expected += ["猫犬猫犬猫犬鳥魚馬牛羊豚鹿熊", "狐狸兎", "/" + ("0123456789" * 3)[:29]]
    assert shown[: len(expected) + 1] == [*expected, "90123456789 end"]
