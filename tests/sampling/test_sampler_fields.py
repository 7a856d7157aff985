"""The samplers as clients ask for them over HTTP."""

import math
from collections import Counter

import pytest

import harness

NO_CUTS = {"top_k": 0, "top_p": 1, "min_p": 0}
LETTERS = {ord(letter): 30 - 0.4 * rank for rank, letter in enumerate("abcdefgh")}
# What SillyTavern adds to every request, at the values that turn each thing off.
NEUTRAL = {
    "top_a": 0,
    "tfs": 1,
    "nsigma": 0,
    "top_n_sigma": 0,
    "dynatemp_range": 0,
    "dynatemp_exponent": 1,
    "smoothing_factor": 0,
    "smoothing_curve": 1,
    "rep_pen_slope": 1,
    "adaptive_target": -0.01,
    "guidance_scale": 1,
    "negative_prompt": "",
    "min_tokens": 0,
    "skew": 0,
    "custom_token_bans": "",
    "banned_strings": [],
    "banned_tokens": [],
    "stop_sequence": [],
    "use_default_badwordsids": False,
    "sampler_order": [6, 0, 1, 3, 4, 2, 5],
    "samplers": [
        *("penalties", "dry", "top_n_sigma", "top_k", "typ_p", "top_p", "min_p", "xtc"),
        *("temperature", "adaptive_p"),
    ],
}


@pytest.fixture(scope="module")
def server(build_dir, model):
    with harness.Server([build_dir / "suri", "serve"], model("llama3-8b", "F32"), "-t", 1) as it:
        yield it
        it.stop()


def reply(server, count=24, **fields):
    """A reply of the letters a to h, of which each is less likely than the one before."""
    body = {"temperature": 1, "seed": 1, "logit_bias": list(LETTERS.items()), "return_tokens": True}
    return server.ask("/completion", prompt="x", n_predict=count, **body | fields)


def text(server, **fields):
    return reply(server, **fields)["content"]


def settings(server, **fields):
    return reply(server, 0, **fields)["generation_settings"]


def test_neutral_and_blank_values_change_nothing(server):
    plain = text(server)
    assert text(server, **NEUTRAL) == text(server, **NEUTRAL | {"samplers": None}) == plain
    for blank in (None, "", [], {}):
        assert text(server, **dict.fromkeys(NEUTRAL, blank)) == plain, blank


def test_each_name_reaches_its_sampler(server):
    greedy = text(server, temperature=0)
    assert text(server) != greedy
    for fields in (
        {"top_a": 99},
        {"tfs": 0},
        {"tfs_z": 0, "tfs": 1},
        {"nsigma": 1e-6},
        {"top_n_sigma": 1e-6, "nsigma": 0},
        {"nsigma": 1e-6, "top_n_sigma": None},
        {"smoothing_factor": 1e12},
        {"dynatemp_range": 1, "dynatemp_exponent": 1e12},
        {"temperature": 0, "samplers": ["top_k", "top_p"]},
    ):
        assert text(server, **fields) == greedy, fields


def test_the_slope_spares_older_tokens(server):
    # In a window of two, only the last token is in the newer half.
    fields = {"temperature": 0, "rep_pen": 3, "rep_pen_range": 2}
    fields["logit_bias"] = [[97, 300], [98, 250], [99, 200]]
    assert len(set(text(server, **fields))) == 3
    assert len(set(text(server, **fields, rep_pen_slope=1e-9))) == 2


def test_orders(server):
    def order(**fields):
        return " ".join(settings(server, **fields)["samplers"])

    assert order(samplers=["min-p", "adaptive_p", "temp", "min_p", "typical"]) == (
        "min_p temperature typ_p"
    )
    assert order(samplers="etk", sampler_order=[5]) == "penalties temperature top_k"
    usual = "dry penalties top_k top_a tfs_z typ_p top_p min_p temperature top_n_sigma xtc"
    assert order(sampler_order=[6, 0, 1, 3, 4, 2, 5]) == order(sampler_order=[0, 0]) == usual
    assert order(sampler_order=[5, 4, 3, 2, 1, 0], samplers=[]) == (
        "dry penalties temperature top_n_sigma typ_p tfs_z top_p min_p top_a top_k xtc"
    )
    assert settings(server, dry_penalty_last_n=0)["dry_penalty_last_n"] == 0
    assert settings(server, dry_penalty_last_n=0, sampler_order=[6])["dry_penalty_last_n"] == -1


def test_breakers_may_come_as_a_string_of_json(server):
    for given, breakers in [
        (r'["\n", ":", "\"", ""]', ["\n", ":", '"']),
        ("[]", []),
        ('["a"], "b": 1', ['["a"], "b": 1']),
        *((plain, [plain]) for plain in ("[", "[1]", '"a"', "null", "[" * 99 + "]" * 99)),
    ]:
        assert settings(server, dry_sequence_breakers=given)["dry_sequence_breakers"] == breakers


def test_bans_and_stops(server):
    assert set(text(server)) & set("ab")
    for bans in ("97,98", " 97 ,, 98\n, -1, 99999999999", [97, 98, 10**9]):
        assert set(text(server, custom_token_bans=bans)) <= set("cdefgh")
    for fields, stop in (
        ({"stop_sequence": ["a", None, ""]}, ["a"]),
        ({"stop_sequence": "a", "stop": []}, ["a"]),
        ({"stop_sequence": ["a"], "stopping_strings": ["b"]}, ["b"]),
    ):
        assert settings(server, **fields)["stop"] == stop
    assert settings(server, use_default_badwordsids=True)["ignore_eos"]
    assert not settings(server, use_default_badwordsids=True, ban_eos_token=False)["ignore_eos"]


def test_banned_phrases(server):
    phrase = text(server)[3:5]
    crowd = ["z" * 256, None, phrase.upper(), *map(str, range(4094))]
    for fields in ({"banned_tokens": [phrase]}, {"banned_tokens": [], "banned_strings": crowd}):
        reply_text = text(server, **fields)
        assert len(reply_text) == 24 and phrase not in reply_text


def test_biases_for_one_token_add_up(server):
    plain = text(server)
    parts = [[token, bias / 2] for token, bias in LETTERS.items() for _ in range(2)]
    assert text(server, logit_bias=parts) == plain
    assert text(server, logit_bias=[["1" * 3000, 0.01], ["2", 20]], temperature=0) == "1" * 24
    assert "1" not in text(server, logit_bias=[["1", 1e300], ["1", False], ["1", 1e300], ["2", 50]])
    assert text(server, logit_bias=[["1", 3e38], ["1", 3e38]]) == "1" * 24


def test_a_sampler_seed_of_zero_is_random_but_a_seed_of_zero_is_not(server):
    assert len({settings(server, seed=None, sampler_seed=0)["seed"] for _ in range(3)}) > 1
    assert settings(server, seed=0, sampler_seed=0)["seed"] == 0


@pytest.mark.slow
def test_draws_follow_llama_cpps_distribution(server, oracle, model):
    theirs, draws = oracle(model("llama3-8b", "F32"), "-t", 1), 150
    for fields in (
        {"top_n_sigma": 0.7, "temperature": 9},
        {"top_n_sigma": 1.5, "top_k": 8, "temperature": 9, "samplers": "kst"},
        {"dynatemp_range": 2, "dynatemp_exponent": 3, "top_k": 30},
        {"temperature": 0.5, "min_p": 0.1, "samplers": ["temperature", "min_p"]},
        {"temperature": 0.1, "top_k": 3, "samplers": ["top_k"]},
    ):
        body = NO_CUTS | fields
        answer = reply(theirs, 1, **body, n_probs=50, post_sampling_probs=True)
        chances = {p["id"]: p["prob"] for p in answer["completion_probabilities"][0]["top_probs"]}
        drawn = Counter(reply(server, 1, **body, seed=seed)["tokens"][0] for seed in range(draws))
        for token in chances.keys() | drawn.keys():
            mean = draws * chances.get(token, 0)
            margin = 4 * math.sqrt(mean) + 2 if mean else 0
            assert abs(drawn[token] - mean) <= margin, (fields, drawn, chances)
