"""What Claude Code sends to /v1/messages beyond plain text and tools."""

import pytest
from protocol_cases import BREW, QUESTION, SAMPLED, anthropic_client, refusal, template_flags

ROUTE = "/v1/messages"
CLEARED = "[This result was cleared to save room.]"
THINKING = {"type": "clear_thinking_20251015"}
TOOL_USES = {"type": "clear_tool_uses_20250919"}


@pytest.fixture
def server(serve, model, tmp_path):
    return serve(model(), *template_flags(tmp_path), "-c", 4096)


def prompt_of(server, messages, **more):
    """A prompt's length and the text sampled after it, which any change to the prompt alters."""
    reply = server.ask(ROUTE, messages=messages, max_tokens=20, **SAMPLED, **more)
    usage = reply["usage"]
    return usage["input_tokens"] + usage["cache_read_input_tokens"], reply["content"]


def tool(name, **more):
    return {"name": name, "input_schema": BREW, **more}


def user(*blocks):
    return {"role": "user", "content": list(blocks)}


def round_of(name, result, arguments=None, thought=""):
    use = {"type": "tool_use", "id": "c1", "name": name, "input": arguments or {}}
    return [
        {"role": "assistant", "content": [{"type": "thinking", "thinking": thought}, use]},
        user({"type": "tool_result", "tool_use_id": "c1", "content": result}),
    ]


def test_the_fields_of_every_request_change_nothing(server):
    cached = {"cache_control": {"type": "ephemeral", "ttl": "1h"}}
    history = [*QUESTION, *round_of("brew", "Done", thought="Hm.")]
    usual = {
        "system": [
            {"type": "text", "text": "x-anthropic-billing-header: cc_version=2"},
            {"type": "text", "text": "Be brief.", **cached},
        ],
        "tools": [tool("brew", eager_input_streaming=True, **cached)],
        "metadata": {"user_id": '{"session_id": "1"}'},
        "thinking": {"type": "adaptive"},
        "context_management": {"edits": [THINKING | {"keep": "all"}]},
    }
    expected = prompt_of(server, history, system="Be brief.", tools=[tool("brew")])
    assert prompt_of(server, history, **usual) == expected
    assert server.post(ROUTE + "?beta=true", {"messages": history, "max_tokens": 1, **usual}).ok


def test_a_deferred_tool_is_shown_once_a_search_has_found_it(server):
    tools = [tool("find"), *(tool(name, defer_loading=True) for name in ("brew", "pour"))]
    assert prompt_of(server, QUESTION, tools=tools) == prompt_of(server, QUESTION, tools=tools[:1])
    found = round_of("find", [{"type": "tool_reference", "tool_name": "pour"}])
    told = round_of("find", "The tool pour can now be called.")
    expected = prompt_of(server, QUESTION + told, tools=[tool("find"), tool("pour")])
    assert prompt_of(server, QUESTION + found, tools=tools) == expected

    hosted = {"type": "tool_search_tool_regex_20251119", "name": "tool_search_tool_regex"}
    expected = prompt_of(server, QUESTION, tools=[tool(each["name"]) for each in tools])
    assert prompt_of(server, QUESTION, tools=[hosted, *tools]) == expected


def test_documents_and_search_results_are_text_between_tags(server):
    plain = {"type": "document", "source": {"type": "text", "data": "Oolong"}, "title": "Teas"}
    blocks = [{"type": "text", "text": "Green"}, {"type": "text", "text": "Black"}]
    for block, text in [
        (plain, "<document>\n<title>Teas</title>\nOolong\n</document>"),
        (
            {
                "type": "document",
                "source": {"type": "content", "content": blocks},
                "context": "Old",
            },
            "<document>\n<context>Old</context>\nGreen\nBlack\n</document>",
        ),
        (
            {"type": "search_result", "source": "a.txt", "content": blocks[:1]},
            "<search_result>\n<source>a.txt</source>\nGreen\n</search_result>",
        ),
    ]:
        as_text = {"type": "text", "text": text}
        assert prompt_of(server, [user(block)]) == prompt_of(server, [user(as_text)])
        expected = prompt_of(server, QUESTION + round_of("read", text))
        assert prompt_of(server, QUESTION + round_of("read", [block])) == expected

    pdf = {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}
    for change, words in [
        ({"source": pdf}, "PDF"),
        ({"citations": {"enabled": True}}, "citations"),
    ]:
        assert words in refusal(server, ROUTE, {"messages": [user(plain | change)]})


def test_system_messages_change_the_effort_and_the_tools_and_may_lapse(server):
    def change(kind, **fields):
        return {"role": "system", "content": [{"type": kind, "tool": fields}]}

    note = {"role": "system", "content": "Hurry."}
    passing = note | {"clear_at": "next_user_message"}
    answer = {"role": "assistant", "content": "Yes."}
    messages = [
        *(*QUESTION, passing, answer, *QUESTION, passing),
        {"role": "system", "output_config": {"effort": "low"}},
        change("tool_removal", type="tool_reference", name="brew"),
        change("tool_addition", type="tool_reference", name="pour"),
        change("tool_addition", type="tool_definition", definition=tool("stir")),
    ]
    tools = [tool("brew"), tool("pour", defer_loading=True)]
    assert prompt_of(server, messages, tools=tools, output_config={"effort": "max"}) == prompt_of(
        server,
        [*QUESTION, answer, *QUESTION, note],
        tools=[tool("pour"), tool("stir")],
        output_config={"effort": "low"},
    )


def test_context_management_clears_old_thinking_and_results(server):
    def history(thought="Hm. " * 9, result="Done. " * 40, cups=2):
        return [
            *QUESTION,
            *round_of("brew", result, cups and {"cups": cups}, thought),
            *round_of("pour", "Spilt", {"cups": 3}, thought),
            *QUESTION,
            *round_of("brew", "Again", {"cups": 3}, "So."),
        ]

    def edited(*edits):
        return prompt_of(server, history(), context_management={"edits": edits})

    clearing = TOOL_USES | {
        "trigger": {"type": "tool_uses", "value": 2},
        "keep": {"type": "tool_uses", "value": 1},
        "exclude_tools": ["pour"],
    }
    whole, short = prompt_of(server, history()), prompt_of(server, history("", CLEARED, None))
    assert edited(THINKING) == prompt_of(server, history(thought="")) != whole
    assert edited(clearing) == prompt_of(server, history(result=CLEARED))
    edits = [THINKING, clearing | {"clear_tool_inputs": ["brew"]}]
    assert edited(*edits) == short
    for idle in [
        THINKING | {"keep": {"type": "thinking_turns", "value": 2}},
        clearing | {"trigger": {"type": "input_tokens", "value": whole[0]}},
        clearing | {"clear_at_least": {"type": "input_tokens", "value": whole[0]}},
        {"type": "compact_20260112"},
    ]:
        assert edited(idle) == whole

    messages = anthropic_client(server).beta.messages
    ask = {"model": "any", "messages": history(), "context_management": {"edits": edits}}
    counts = messages.count_tokens(**ask)
    original = counts.context_management.original_input_tokens
    assert (counts.input_tokens, original) == (short[0], whole[0])
    *_, last, _ = messages.create(**ask, max_tokens=1, stream=True)
    for reply in (last, messages.create(**ask, max_tokens=1)):
        thinking, uses = reply.context_management.applied_edits
        assert (thinking.cleared_thinking_turns, uses.cleared_tool_uses) == (1, 1)
        assert thinking.cleared_input_tokens + uses.cleared_input_tokens == whole[0] - short[0]


def test_what_needs_state_or_a_summary_is_refused(server):
    soon = {"type": "compact_20260112", "trigger": {"type": "input_tokens", "value": 1}}
    for fields, words in [
        ({"context_management": {"edits": [soon]}}, "summaries"),
        ({"context_management": {"edits": [{"type": "forget"}]}}, "edits[0].type"),
        ({"context_management": {"edits": [THINKING] * 5}}, "at most 4"),
        ({"context_management": {"edits": [THINKING | {"keep": {"value": -1}}]}}, "keep.value"),
        ({"compaction": {"type": "summarize"}}, "summaries"),
        ({"thread": {"type": "continue", "previous_message_id": "msg_1"}}, "keeps none"),
        ({"messages": [{"role": "system"}]}, "not empty"),
    ]:
        assert words in refusal(server, ROUTE, {"messages": QUESTION} | fields)
