"""Threads, interruption, bad input, and the ends of things."""

import gc
import inspect
import itertools
import os
import signal
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress

import pytest
from mock_hub import MockHub
from python_cases import (
    ENDLESS,
    LONG_CONTEXT,
    NO_END,
    activity,
    hold_until_queued,
    text_of,
    wait_until_idle,
)

from harness import together, tokens, wait_until
from suri import Llama, LlamaGrammar

pytestmark = pytest.mark.slow

QUESTION = [{"role": "user", "content": "Tea?"}]
NAN = float("nan")
ODD = [None, True, -1, -(2**40), 10**5000, 1e300, NAN, 0.5, "", "\0", "\ud800", b"\xff", object()]
ODD += [
    [],
    [None],
    [[]],
    [-1],
    [10**9],
    ["\ud800"],
    {},
    {None: None},
    {"1": NAN},
    print,
    range(2**40),
]


def unchanged(_, scores):
    return scores


@pytest.fixture
def roomy(load, model):
    return load(model(), n_ctx=LONG_CONTEXT)


@contextmanager
def ctrl_c_when(condition):
    def send():
        wait_until(condition)
        os.kill(os.getpid(), signal.SIGINT)

    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        # The traceback stays alive, as at a prompt, so nothing is cancelled just by being freed.
        with pytest.raises(KeyboardInterrupt) as caught:
            threading.Thread(target=send).start()
            yield caught
    finally:
        signal.signal(signal.SIGINT, previous)


def test_threads_are_batched_and_get_the_same_answers(llm):
    def ask(salt):
        steered = {"logits_processor": unchanged} if salt % 4 == 0 else {}
        arguments = {"seed": salt, "logit_bias": NO_END, "stream": salt % 3 == 0} | steered
        return text_of(llm(tokens(9, salt), max_tokens=8, **arguments))

    _hold = hold_until_queued(llm, 8)
    at_once = together(ask, range(8))
    assert activity(llm).steps <= 1 + 8
    assert at_once == [ask(salt) for salt in range(8)]


def test_each_reply_ends_once_while_the_gil_is_contended(load, model):
    """A reply then often ends between the news of an earlier token and the taking of it."""
    llm, done = load(model(), n_ctx=12), threading.Event()

    def hog():
        while not done.is_set():
            pass

    threading.Thread(target=hog).start()
    try:
        for _ in range(10):
            stream = llm([tokens(length) for length in range(1, 11)], stream=True, **ENDLESS)
            ends = (each["choices"][0] for each in stream if each["choices"][0]["finish_reason"])
            assert sorted(end["index"] for end in itertools.islice(ends, 10)) == [*range(10)]
    finally:
        done.set()


def test_tokenizing_releases_the_gil(llm):
    ticks = 0
    with ThreadPoolExecutor() as pool:
        work = pool.submit(llm.tokenize, b"a tea is hot " * 200_000)
        while not work.done():
            ticks += 1
            time.sleep(0.0005)
    assert ticks > 5


@pytest.mark.parametrize("steer", [None, unchanged])
@pytest.mark.parametrize("chunks", [0, 3])
def test_dropping_a_stream_cancels_it(roomy, steer, chunks):
    threads = set(threading.enumerate())
    stream = roomy("Q", stream=True, logits_processor=steer, **ENDLESS)
    for _ in range(chunks):
        next(stream)
    assert roomy("R", max_tokens=3, logit_bias=NO_END)["usage"]["completion_tokens"] == 3
    assert activity(roomy).running >= 1
    del stream
    wait_until_idle(roomy)
    wait_until(lambda: set(threading.enumerate()) <= threads)


def test_an_abandoned_model_is_collected_with_its_streams(model):
    class Window:
        def should_stop(self, *_):
            return False

    window = Window()
    window.llm = Llama(model(), verbose=False, n_threads=1)
    window.stream = window.llm("Q", max_tokens=2, stream=True, stopping_criteria=window.should_stop)
    watched = weakref.ref(window.llm)
    del window
    wait_until(lambda: gc.collect() >= 0 and watched() is None)
    stream = Llama(model(), verbose=False, n_threads=1)("Q", stream=True, logit_bias=NO_END)
    assert list(stream)[-1]["choices"][0]["finish_reason"] == "length"


LONG_JOBS = {
    "completion": lambda llm: llm("Q", **ENDLESS),
    "steered": lambda llm: llm("Q", logits_processor=unchanged, **ENDLESS),
    "batch": lambda llm: llm(["Q", "R"], **ENDLESS),
    "stream": lambda llm: list(llm("Q", stream=True, logits_processor=unchanged, **ENDLESS)),
    "chat": lambda llm: llm.create_chat_completion(QUESTION, **ENDLESS),
    "embedding": lambda llm: llm.embed(["a tea " * 10_000] * 4),
}


@pytest.mark.parametrize("job", LONG_JOBS)
def test_ctrl_c_leaves_the_model_usable(roomy, job):
    expected = text_of(roomy("Q", seed=1))
    steps = activity(roomy).steps
    with ctrl_c_when(lambda: activity(roomy).steps > steps + 1) as _traceback:
        LONG_JOBS[job](roomy)
    wait_until_idle(roomy)
    assert text_of(roomy("Q", seed=1)) == expected


def test_ctrl_c_while_loading(monkeypatch, tmp_path):
    threads = set(threading.enumerate())
    with closing(MockHub()) as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("HF_HUB_OFFLINE", raising=False)
        hub.is_silent = True
        with ctrl_c_when(lambda: hub.requests):
            Llama.from_pretrained("acme/tiny")
        assert any(thread.name == "suri" for thread in set(threading.enumerate()) - threads)


@pytest.mark.parametrize("job", LONG_JOBS)
def test_close_with_work_in_flight(roomy, job):
    with ThreadPoolExecutor() as pool:
        work = pool.submit(LONG_JOBS[job], roomy)
        wait_until(lambda: activity(roomy).steps > 1)
        together(lambda _: roomy.close(), range(2))
        with pytest.raises(RuntimeError, match="closed"):
            work.result(10)
    with pytest.raises(RuntimeError, match="closed"):
        LONG_JOBS[job](roomy)


@pytest.mark.parametrize("stream", [False, True])
def test_callbacks_that_misbehave(load, llm, model, stream):
    def run(function, target=llm):
        return text_of(target("Q", max_tokens=3, stream=stream, seed=1, logits_processor=function))

    expected, other = run(unchanged), load(model())
    cases = [
        (lambda *_: 1 / 0, ZeroDivisionError, "division"),
        (lambda *_: None, ValueError, "should return 1531 scores"),
        (lambda _, scores: scores[1:], ValueError, "should return 1531 scores"),
        (lambda _, scores: scores * NAN, ValueError, "not a number"),
        (lambda _, scores: scores - float("inf"), RuntimeError, "token"),
        (lambda *_: llm("R"), RuntimeError, "waiting for it"),
        (lambda *_: llm.embed("R"), RuntimeError, "waiting for it"),
        (lambda *_: run(lambda *_: llm("R"), other), RuntimeError, "waiting for it"),
    ]
    for function, error, message in cases:
        with pytest.raises(error, match=message):
            run(function)
    assert run(lambda _, scores: other("R", max_tokens=1) and scores) == expected
    with pytest.raises(RuntimeError, match="closed"):
        run(lambda _, scores: llm.close() or scores)


def test_callbacks_of_two_models_that_wait_for_each_other(load, model):
    models, both_asked = [load(model()), load(model())], threading.Barrier(2)

    def run(side):
        def ask_the_other(*_):
            both_asked.wait(10)
            return models[1 - side]("R", max_tokens=1)

        try:
            return text_of(models[side]("Q", stopping_criteria=ask_the_other))
        except RuntimeError as error:
            return str(error)

    assert any("waiting for it" in outcome for outcome in together(run, range(2)))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda llm: llm("a\ud800"), ValueError, "prompt has a lone surrogate"),
        (lambda llm: llm(None), TypeError, "prompt"),
        (lambda llm: llm([5, 1531]), ValueError, r"prompt\[1\] should be from 0 to 1530"),
        (lambda llm: llm(["a", [-1]]), ValueError, r"prompt\[1\]\[0\]"),
        (lambda llm: llm("Q", temperature=NAN), ValueError, "temperature"),
        (lambda llm: llm("Q", top_p="1"), TypeError, "top_p"),
        (lambda llm: llm("Q", top_k=2**31), ValueError, "top_k"),
        (lambda llm: llm("Q", seed="1"), TypeError, "seed"),
        (lambda llm: llm("Q", logit_bias={9999: 1}), ValueError, "logit_bias"),
        (lambda llm: llm("Q", grammar="root ::= x"), TypeError, "LlamaGrammar"),
        (lambda llm: llm.detokenize([2**40]), ValueError, "tokens"),
        (lambda llm: llm.embed([1]), TypeError, r"input\[0\]"),
        (lambda llm: llm.create_chat_completion([{}]), TypeError, r"messages\[0\].role"),
        (lambda llm: Llama("missing.gguf"), ValueError, "no such file"),
        (lambda llm: Llama(b"\xff.gguf"), ValueError, "no such file"),
        (lambda llm: Llama("a\0b"), ValueError, "NUL"),
        (lambda llm: Llama(__file__), ValueError, "GGUF"),
        (lambda llm: LlamaGrammar.from_json_schema("{"), ValueError, "Expecting"),
    ],
)
def test_bad_input_is_named(llm, call, error, message):
    with pytest.raises(error, match=message):
        call(llm)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_any_value_for_any_argument(load, model, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    llm = load(model(), n_ctx=32)
    expected = text_of(llm("Q", seed=1))
    usual = {"prompt": "Q", "messages": QUESTION, "max_tokens": 1, "input": "a", "text": "a"}
    usual |= {"tokens": [1], "model_path": model(), "vocab_only": True, "verbose": False}
    methods = [llm.__call__, llm.create_chat_completion, llm.create_embedding, llm.embed]
    for method in [*methods, llm.tokenize, llm.detokenize, llm.eval, llm.sample, Llama]:
        names = inspect.signature(method).parameters
        arguments = {name: usual[name] for name in names if name in usual}
        for name in names:
            for value in ODD:
                with suppress(TypeError, ValueError):
                    method(**arguments | {name: value})
        llm.n_tokens = min(llm.n_tokens, 1)
    for field in ("role", "content", "tool_calls", "function_call", "name", "reasoning_content"):
        for value in ODD:
            with suppress(TypeError, ValueError):
                llm.create_chat_completion([QUESTION[0] | {field: value}], max_tokens=1)
    assert text_of(llm("Q", seed=1)) == expected


BUSY = f"""
    import os, sys, threading, time
    from suri import Llama

    def load():
        return Llama(sys.argv[1], n_ctx={LONG_CONTEXT}, n_threads=2, verbose=False, n_gpu_layers=0)

    def forever(job):
        def run():
            while True:
                job()
        threading.Thread(target=run, daemon=True).start()

    llm = load()
    endless = dict(max_tokens=None, logit_bias=dict.fromkeys({list(NO_END)}, -1000))
    steered = dict(endless, logits_processor=lambda _, scores: scores)
    streams = [llm("Q", stream=True, **endless), llm("Q", stream=True, **steered)]
    forever(lambda: llm("Q", **endless))
    forever(lambda: llm("Q", **steered))
    forever(lambda: llm.embed("a tea"))
    next(streams[1])
"""


def test_exit_with_live_streams_and_daemon_threads(python, model):
    ending = """
    forever(lambda: llm.tokenize("a tea " * 1000))
    forever(load)
    forever(lambda: load()("Q", stopping_criteria=lambda *_: time.sleep(999)))
    time.sleep(0.2)
    print("done")
    """
    assert python(BUSY + ending, model()) == "done\n"


def test_a_forked_child_gets_an_error_and_may_load_its_own(python, model):
    ending = """
    if os.fork():
        sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
    for use in (lambda: llm("Q"), lambda: llm.embed("a"), lambda: list(streams[1])):
        try:
            use()
        except RuntimeError as error:
            print("spawn" in str(error))
    print(llm.detokenize(llm.tokenize("tea")), load()("Q", max_tokens=1)["object"])
    """
    assert python(BUSY + ending, model()) == "True\n" * 3 + "b'tea' text_completion\n"
