"""The chat page, in headless Chromium, against real servers."""

import json
import shutil
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect, sync_playwright

import harness

pytestmark = pytest.mark.slow
expect.set_options(timeout=20_000)

KEY = "open-sesame"
CODE = "if a < b:\n\tprint('</script> **x**')"
HOSTILE = [
    "<script>window.hacked = 1</script>",
    "<img src=x onerror='window.hacked = 1'>",
    "[run](javascript:window.hacked=1)",
    "[data](data:text/html,hello)",
]
PIECES = [
    "<think>",
    "Let me *ponder*.",
    "</think>",
    "# Title\n\nSome **bo",
    "ld**, *slanted* and `a<b` text.\n\n",
    "1. first\n   - inner\n2. second\n\n> quoted\n\n",
    "| left | right |\n|---|--:|\n| a \\| b | 2 |\n\n",
    f"```python\n{CODE}\n```\n\n",
    "[site](https://example.invalid/a_(b)) ![picture](https://example.invalid/p.png)\n\n",
    *(f"{text}\n" for text in HOSTILE),
]


@pytest.fixture(scope="module")
def browser():
    program = shutil.which("chromium")
    if not program:
        pytest.skip("Chromium is not installed")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture(scope="module")
def start(build_dir):
    with ExitStack() as stack:
        command = [build_dir / "suri", "serve", "-t", 1]
        yield lambda *args: stack.enter_context(harness.Server(command, *args))


@pytest.fixture(scope="module")
def script(tmp_path_factory):
    path = tmp_path_factory.mktemp("page") / "scripted.gguf"
    return harness.write_scripted(path, [piece.encode() for piece in PIECES])


@pytest.fixture(scope="module")
def server(start, script):
    return start(script)


@pytest.fixture(scope="module")
def endless(start, model):
    """Its replies go on until they are stopped."""
    return start(model(), "--ignore-eos", "-c", 100_000, "--device", "reference")


@pytest.fixture
def visit(browser):
    """visit(server, before="", **options) -> a tab of a new profile. `before` runs as it loads."""
    contexts, problems = [], []

    def open_tab(server, before="", **options):
        context = browser.new_context(permissions=["clipboard-read", "clipboard-write"], **options)
        contexts.append(context)
        context.add_init_script(f"if (location.host) {{ {before} }}")
        context.on("weberror", lambda error: problems.append(error.error))
        context.on("console", lambda line: "Policy" in line.text and problems.append(line.text))
        context.on("request", lambda r: r.url.startswith(server.url) or problems.append(r.url))
        page = context.new_page()
        page.goto(server.url)
        return page

    yield open_tab
    for context in contexts:
        context.close()
    assert problems == []


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def sent(page, action):
    """The body of the request that `action` causes."""
    with page.expect_request("**/v1/chat/completions") as request:
        action()
    return request.value.post_data_json


def say(page, text):
    page.locator("#draft").fill(text)
    return sent(page, lambda: page.keyboard.press("Enter"))


def finished(page):
    expect(button(page, "Send")).to_be_visible()
    return page.locator(".assistant").last


def configure(page, **fields):
    button(page, "Settings").click()
    for name, value in fields.items():
        page.locator(f"[name={name}]").fill(value)
    button(page, "Save").click()


def test_a_reply_is_rendered_and_stays_text(visit, server):
    page = visit(server)
    expect(page.locator("h1")).not_to_have_text("suri")
    say(page, HOSTILE[1])
    reply = finished(page)
    content = reply.locator(".content")
    for selector, texts in {
        "h2": ["Title"],
        "strong": ["bold"],
        "em": ["slanted"],
        "p > code": ["a<b"],
        "ol ul li": ["inner"],
        "blockquote": ["quoted"],
        "td": ["a | b", "2"],
        "pre": [CODE],
        "a": ["site", "picture"],
        "p:last-child:not(li *, blockquote *)": ["\n".join(HOSTILE)],
    }.items():
        assert content.locator(selector).all_text_contents() == texts
    assert content.locator("a").first.get_attribute("href") == "https://example.invalid/a_(b)"
    assert page.locator("main :is(img, script)").count() == 0
    assert page.evaluate("window.hacked") is None
    expect(page.locator(".user .content")).to_have_text(HOSTILE[1])
    expect(reply.locator(".facts")).to_contain_text("tokens/s")
    expect(page.get_by_role("status")).to_contain_text("Title")

    expect(reply.locator(".reasoning")).to_be_hidden()
    reply.get_by_text("Reasoning").click()
    expect(reply.locator(".reasoning em")).to_be_visible()
    button(content, "Copy").click()
    expect(button(content, "Copied")).to_be_visible()
    assert page.evaluate("navigator.clipboard.readText()") == CODE

    policy = server.get("/").headers["Content-Security-Policy"]
    assert "default-src 'none'" in policy and "unsafe" not in policy


def test_settings_retry_edit_and_conversations(visit, server):
    page = visit(server)
    configure(page, system="Be brief.", temperature="0", max_tokens="4")
    first = say(page, "one")
    system = {"role": "system", "content": "Be brief."}
    messages = [system, {"role": "user", "content": "one"}]
    assert first == {"messages": messages, "temperature": 0, "max_tokens": 4, "stream": True}
    expect(finished(page)).to_contain_text("token limit")
    second = say(page, "two")
    assert [m["role"] for m in second["messages"]] == ["system", "user", "assistant", "user"]
    assert sent(page, button(finished(page), "Retry").click) == second
    finished(page)

    button(page, "Edit").first.click()
    page.get_by_role("textbox", name="Edited message").fill("uno")
    assert sent(page, button(page, "Resend").click)["messages"][1:] == [
        {"role": "user", "content": "uno"}
    ]
    finished(page)
    button(page, "New chat").click()
    say(page, "other")
    finished(page)
    page.reload()
    expect(page.get_by_role("link")).to_have_text(["other", "uno"])
    page.get_by_role("link", name="uno").click()
    expect(page.locator(".user .content")).to_have_text(["uno"])
    page.once("dialog", lambda dialog: dialog.accept())
    button(page, "Delete uno").click()
    page.reload()
    expect(page.get_by_role("link")).to_have_text(["other"])


def test_stop_and_two_tabs(visit, endless):
    page = visit(endless)
    say(page, "one")
    expect(page.locator(".assistant .content")).not_to_be_empty()

    # A second tab adds to the conversation while the first is still writing to it.
    other = page.context.new_page()
    other.goto(page.url)
    say(other, "two")
    button(other, "Stop").click()
    expect(finished(other)).to_contain_text("Stopped")
    page.keyboard.press("Escape")
    expect(finished(page)).to_contain_text("Stopped")
    for tab, asked in ((page, ["one"]), (other, ["one", "two"])):
        tab.reload()
        expect(tab.locator("#conversations a")).to_have_count(2)
        expect(tab.locator(".user .content")).to_have_text(asked)


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        ("localStorage.filler = 'x'.repeat(5 * 2 ** 20 - 20)", "is full"),
        ("Object.defineProperty(window, 'localStorage', {get() { throw Error() }})", "turned off"),
    ],
    ids=["full", "off"],
)
def test_it_works_without_storage(visit, server, before, cause):
    page = visit(server, before)
    say(page, "one")
    expect(finished(page)).to_contain_text("Title")
    expect(page.get_by_role("alert")).to_contain_text(cause)


def test_errors(visit, start, script):
    guarded = start(script, "--api-key", KEY, "-c", 200)
    page = visit(guarded, "localStorage['suri.chat.x'] = '{\"messages\": [1]}'")
    expect(page.get_by_role("alert")).to_contain_text("needs an API key")
    configure(page, apiKey=KEY)
    expect(page.locator("#server-notice")).to_be_hidden()
    say(page, "1 2 3 " * 100)
    expect(finished(page).locator(".problem")).to_contain_text("200")
    guarded.stop()
    button(page, "Retry").click()
    expect(page.locator(".assistant .problem")).to_contain_text("cannot be reached")


def test_on_a_phone(visit, server):
    screen = {"viewport": {"width": 360, "height": 640}, "is_mobile": True, "has_touch": True}
    page = visit(server, color_scheme="dark", **screen)
    page.locator("#draft").fill("wide" * 60)
    sent(page, button(page, "Send").tap)
    finished(page)
    assert page.evaluate("[innerWidth, scroller.scrollWidth]") == [360, 360]
    expect(page.locator("body")).to_have_css("background-color", "rgb(23, 25, 27)")
    button(page, "Show conversations").tap()
    button(page, "New chat").tap()
    expect(page.get_by_role("navigation")).to_be_hidden()
    expect(page.locator("article")).to_have_count(0)


def stored_replies(texts):
    chat = {"updated": 0, "messages": [{"role": "assistant", "content": text} for text in texts]}
    return f"localStorage['suri.chat.x'] = {json.dumps(json.dumps(chat))}"


def test_markdown_details(visit, server):
    cases = {
        "***a** b* ~~c~~": "<p><em><strong>a</strong> b</em> <del>c</del></p>",
        "*a**b**c*": "<p><em>a<strong>b</strong>c</em></p>",
        "a_b_c 2*3*4 5 * 6 \\*x\\* **open": "<p>a_b_c 2*3*4 5 * 6 *x* **open</p>",
        "`` a`b `` `*c*` `d": "<p><code>a`b</code> <code>*c*</code> `d</p>",
        "a\n===\n***": "<h2>a</h2><hr>",
        "3. a\n\n4. b\n- c": '<ol start="3"><li><p>a</p></li><li><p>b</p></li></ol>'
        "<ul><li><p>c</p></li></ul>",
    }
    page = visit(server, stored_replies(cases))
    page.locator("#conversations a").click()
    expect(page.locator(".content")).to_have_count(len(cases))
    assert [item.inner_html() for item in page.locator(".content").all()] == list(cases.values())


def test_odd_markdown_takes_linear_time(visit, server):
    units = ["[", "*a ", "a* ", "[a](http://b", "http://a(", "> ", "- ", "#", " ", "|", "``a`\\`"]
    texts = [unit * (100_000 // len(unit)) + "x" for unit in units]
    texts += ["*a " * 20_000 + "a* " * 20_000, "|a" * 3000 + "\n" + "|-" * 3000 + "\n|" * 3000]
    page = visit(server, stored_replies(texts))
    # Hidden, so that the time is the page's own and not that of laying out the text.
    page.evaluate("transcript.hidden = true")
    devtools = page.context.new_cdp_session(page)
    devtools.send("Performance.enable", {"timeDomain": "threadTicks"})
    page.evaluate("location.hash = 'x'")
    expect(page.locator(".content")).to_have_count(len(texts))
    metrics = devtools.send("Performance.getMetrics")["metrics"]
    (cpu_seconds,) = (metric["value"] for metric in metrics if metric["name"] == "ScriptDuration")
    assert 0 < cpu_seconds < 5


def test_one_of_several_models_is_chosen_and_remembered(visit, start, script, model, tmp_path):
    other = harness.write_scripted(tmp_path / "other.gguf", [b"Elsewhere"])
    several = start(other, "-a", "<b>two", "-m", model("nomic-embed", "Q8_0"), "-m", script)
    page = visit(several)
    choice = page.get_by_role("combobox", name="Model")
    expect(choice.locator("option")).to_have_text(["scripted", "<b>two"])
    choice.select_option("<b>two")
    configure(page, temperature="0")
    page.reload()
    expect(choice).to_have_value("<b>two")
    assert several.get("/api/ps").json() == {"models": []}
    assert say(page, "Where?")["model"] == "<b>two"
    expect(finished(page).locator(".content")).to_have_text("Elsewhere")
