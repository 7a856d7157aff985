"""What the tests of the Python package share."""

import threading

from harness import tokens, wait_until

TEA = (b"Tea", b" is", b" caf\xc3", b"\xa9", b" hot", b"!")
TEA_TEXT = "Tea is café hot!"
# The synthetic vocabulary's size and its last three tokens, of which two end a reply.
VOCABULARY = 1531
BOS, START, EOS = range(VOCABULARY - 3, VOCABULARY)
NO_END = {BOS: -float("inf"), EOS: -float("inf")}
# Far more than a test would wait for.
LONG_CONTEXT = 60000
ENDLESS = {"max_tokens": None, "logit_bias": NO_END}


def text_of(result):
    """Of a completion, or of a stream of them."""
    chunks = [result] if isinstance(result, dict) else result
    return "".join(chunk["choices"][0]["text"] for chunk in chunks)


def logits_of(llm):
    llm.reset()
    llm.eval(tokens(20))
    return llm.eval_logits


def activity(llm):
    return llm._loaded.session.activity()


def hold_until_queued(llm, count):
    """Stops the engine until `count` requests have come, for as long as the result is kept."""
    is_held = threading.Event()

    def hold(*_):
        is_held.set()
        wait_until(lambda: activity(llm).waiting == count)
        return True

    stream = llm("Q", stream=True, stopping_criteria=hold)
    assert is_held.wait(30)
    return stream


def wait_until_idle(llm):
    wait_until(lambda: (now := activity(llm)).running + now.waiting == 0, 10)
