"""What the tests of the protocols share."""

import anthropic
import gguf
import openai

from harness import rewrite

QUESTION = [{"role": "user", "content": "Tea?"}]
# The keys are not in alphabetical order, and must stay as they are.
BREW = {
    "type": "object",
    "required": ["room", "cups"],
    "properties": {"room": {"enum": ["den", "007"]}, "cups": {"enum": [2, 3]}},
    "additionalProperties": False,
}
TOOLS = [
    {"type": "function", "function": {"name": name, "description": "Do it", "parameters": BREW}}
    for name in ("brew", "pour")
]

# A turn with every kind of part, split in awkward places.
AGENT_TURN = [
    b"<thi",
    b"nk>\nHm, caf\xc3",
    b"\xa9.\n</th",
    b"ink>\n\nOn ",
    b"it.\n<tool",
    b'_call>\n{"name": "br',
    b'ew", "arguments": {"cups"',
    b": 2}}\n</tool_c",
    b"all>\n<tool_call>\n",
    b'{"name": "pour", "arguments": {"cups": 3, "ro',
    b'om": "007"}}\n</tool_call>',
]
CALLS = [("brew", {"cups": 2}), ("pour", {"cups": 3, "room": "007"})]
# This many tokens end the turn inside the first call's arguments.
HALF_A_CALL = 7

# One finished round of tool use, in the form that every protocol must translate to.
HISTORY = [
    {"role": "system", "content": "Be brief.\nBe kind."},
    *QUESTION,
    {
        "role": "assistant",
        "reasoning_content": "Hm.",
        "content": "On it.",
        "tool_calls": [
            {"id": key, "type": "function", "function": {"name": "brew", "arguments": arguments}}
            for key, arguments in [("c1", '{"room": "den", "cups": 2}'), ("c2", "{}")]
        ],
    },
    {"role": "tool", "tool_call_id": "c1", "content": "Done"},
    {"role": "tool", "tool_call_id": "c2", "content": "Spilt"},
    {"role": "user", "content": "Thanks"},
]

TEMPLATE = """\
{% for tool in tools or [] %}{{ tool|tojson }}
{% endfor %}
{% for m in messages %}<|im_start|>{{ m.role }}{{ m.tool_call_id or "" }}
{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}{{ m.content or "" }}
{%- for call in m.tool_calls or [] %}<tool_call>
{"name": "{{ call.function.name }}", "arguments": {{ call.function.arguments|tojson }}}
</tool_call>{% endfor %}<|im_end|>
{% endfor %}
{% if add_generation_prompt %}<|im_start|>assistant
{% if enable_thinking is false %}<think></think>{% endif %}{{ reasoning_effort or "" }}
{%- endif %}"""

SAMPLED = {"seed": 5, "temperature": 1, "ignore_eos": True}
# After "a", this grammar allows only a token that the bias bans.
DEAD_END = {"grammar": r'root ::= "a\x01"', "logit_bias": [[1, False]]}


FIM = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"]


def with_fim_tokens(source, target):
    words = gguf.GGUFReader(source).fields["tokenizer.ggml.tokens"].contents()
    gone, words[1400:1403] = words[1400:1403], FIM
    keys = {
        "tokenizer.ggml.tokens": lambda _: words,
        "tokenizer.ggml.token_type": lambda old: [*old[:1400], 3, 3, 3, *old[1403:]],
        "tokenizer.ggml.merges": lambda old: [m for m in old if m.replace(" ", "") not in gone],
    }
    return rewrite(source, target, keys)


def template_flags(folder):
    (folder / "template.jinja").write_text(TEMPLATE)
    return "--chat-template-file", folder / "template.jinja"


def openai_client(server, strict=True):
    """Strict validation makes the client check each reply and event against its own types."""
    return openai.OpenAI(
        base_url=server.url + "/v1", api_key="x", max_retries=0, _strict_response_validation=strict
    )


def anthropic_client(server):
    return anthropic.Anthropic(
        base_url=server.url, api_key="x", max_retries=0, _strict_response_validation=True
    )


def fingerprint(server, messages, **more):
    """A prompt's length and the text sampled after it, which any change to the prompt alters."""
    reply = server.ask("/v1/chat/completions", messages=messages, max_tokens=40, **SAMPLED, **more)
    return reply["usage"]["prompt_tokens"], reply["choices"][0]["message"]["content"]


def refusal(server, route, body):
    reply = server.post(route, body)
    assert reply.status_code == 400, reply.text[:400]
    return reply.json()["error"]["message"]
