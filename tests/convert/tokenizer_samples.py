"""Texts that tell tokenizers apart, and the pre-tokenizers of well-known models."""

import random

from tokenizers import Regex, normalizers
from tokenizers import pre_tokenizers as pre

SAMPLES = [
    "",
    "The quick zebra isn't here; they'll say it weighs 1234567 kg (or 3.5 t) in 東京.",
    "I'M SURE WE'VE met, McDonald's iPhone'ſ XMLHttpRequest",
    " leading, trailing and   inner   spaces  ",
    "\n\nlines\r\nand\ttabs \n \n\t\n  x\r",
    "odd\u00a0spaces\u2003\u3000\u180e\u180e \u200b\u2028\u2029\x85\x0b\x0c\x1c\ufeff end",
    "controls \x00\x01\x04a\x06b\x1b[0m\x7f \ufffd \ue000 \U000e0041 \U0010ffff",
    "def f(x_1, *args):\n    return {'a': x_1 ** 2 // 3}  # <b>ok</b>\n\n\n\tpath/to/\n/file",
    "3 33 333 3333 33333 1,000,000.25 ½ x² ١٢٣٤ ①② Ⅻ ５６７８",
    "Führer naïve café cafe\u0301 A\u030a \u212b q\u0307\u0323 q\u0323\u0307 İstanbul ẞ ǅ ﬁn",
    "Привет, мир! Ελληνικά ΟΔΟΣ שָׁלוֹם مَرْحَبًا بالعالم",
    "我想在apple工作1314151天～。「日本語」のテキスト、カタカナ ｶﾞｷﾞ Ａ\u0301 𠮷 \uf900",
    "한국어 \u1112\u1161\u11ab 가\u11a7 नमस्ते क़ি \u0958 สวัสดีครับ ខ្មែរ",
    "🚀 😶\u200d🌫\ufe0f 👩🏽\u200d💻 🇩🇪🇫🇷 ✅ 1\ufe0f\u20e3 ©™",
    "!!!??? ... --- ''' ``` $+<=>^`|~ “quoted” — «so» … ▁mark ##ing <|not a token|> <s",
    "a" * 150 + " " * 70 + "=" * 90 + "\n" * 9,
]


def random_texts(seed, count):
    """Scraps of the samples, cut anywhere."""
    rng = random.Random(seed)

    def scrap():
        sample = rng.choice(SAMPLES[1:])
        start = rng.randrange(len(sample))
        return sample[start : start + rng.choice([1, 1, 2, 3, 8])]

    return ["".join(scrap() for _ in range(rng.randint(1, 20))) for _ in range(count)]


def split(pattern):
    return pre.Split(Regex(pattern), "isolated")


def byte_level(use_regex):
    return pre.ByteLevel(add_prefix_space=False, use_regex=use_regex)


def splits(*patterns):
    return [*map(split, patterns), byte_level(False)]


CONTRACTION = "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
LEAD = r"[^\r\n\p{L}\p{N}]?"
UPPER = r"[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]"
LOWER = r"[\p{Ll}\p{Lm}\p{Lo}\p{M}]"
SPACES = r"|\s*[\r\n]+|\s+(?!\S)|\s+"
SYMBOLS = r"| ?[^\s\p{L}\p{N}]+"
LLAMA3 = CONTRACTION + "|" + LEAD + r"\p{L}+|\p{N}{1,3}" + SYMBOLS + r"[\r\n]*" + SPACES
CASED = [f"{LEAD}{UPPER}*{LOWER}+", f"{LEAD}{UPPER}+{LOWER}*"]
TEKKEN = "|".join(CASED) + r"|\p{N}" + SYMBOLS + r"[\r\n/]*" + SPACES
GPT_4O = "".join(f"{word}{CONTRACTION}?|" for word in CASED)
GPT_4O += r"\p{N}{1,3}" + SYMBOLS + r"[\r\n/]*" + SPACES
QWEN2 = LLAMA3.replace("{1,3}", "")
QWEN35 = QWEN2.replace(r"?\p{L}+", r"?[\p{L}\p{M}]+").replace(r"[^\s\p{L}", r"[^\s\p{L}\p{M}")
DEEPSEEK_V3 = (
    r"""[!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+"""
    "|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*" + SPACES
)
DEEPSEEK_CJK = "[\u4e00-\u9fa5\u0800-\u4e00\uac00-\ud7ff]+"
DEEPSEEK_CASED = (
    "\\s?[A-Za-z\xb5\xc0-\xd6\xd8-\xf6\xf8-\u01ba\u01bc-\u01bf\u01c4-\u0293\u0295-\u02af\u0370-"
    "\u0373\u0376\u0377\u037b-\u037d\u037f\u0386\u0388-\u038a\u038c\u038e-\u03a1\u03a3-\u03f5"
    "\u03f7-\u0481\u048a-\u052f\u0531-\u0556\u10a0-\u10c5\u13a0-\u13f5\u13f8-\u13fd\u1c90-\u1cba"
    "\u1cbd-\u1cbf\u1d00-\u1d2b\u1d6b-\u1d77\u1d79-\u1d9a\u1e00-\u1f15\u1f18-\u1f1d\u1f20-\u1f45"
    "\u1f48-\u1f4d\u1f50-\u1f57\u1f59\u1f5b\u1f5d\u1f5f-\u1f7d\u1f80-\u1fb4\u1fb6-\u1fbc\u1fbe"
    "\u1fc2-\u1fc4\u1fc6-\u1fcc\u1fd0-\u1fd3\u1fd6-\u1fdb\u1fe0-\u1fec\u1ff2-\u1ff4\u1ff6-\u1ffc"
    "\u2102\u2107\u210a-\u2113\u2115\u2119-\u211d\u2124\u2126\u2128\u212a-\u212d\u212f-\u2134"
    "\u2139\u213c-\u213f\u2145-\u2149\u214e\u2183\u2184\u2c00-\u2c7b\u2c7e-\u2ce4\u2ceb-\u2cee"
    "\u2cf2\u2cf3\ua640-\ua66d\ua680-\ua69b\ua722-\ua76f\ua771-\ua787\ua78b-\ua78e\uab70-\uabbf"
    "\ufb00-\ufb06\ufb13-\ufb17\uff21-\uff3a\uff41-\uff5a\U00010400-\U0001044f\U000104b0-"
    "\U000104d3\U000104d8-\U000104fb\U00010c80-\U00010cb2\U00010cc0-\U00010cf2\U000118a0-"
    "\U000118df\U0001e900-\U0001e943]+"
)
DEEPSEEK_PUNCTUATION = "\\s?[!-/:-~！-／：-～‘-‟\u3000-。]+"

PRE_TOKENIZERS = {
    "gpt-2": {"steps": [byte_level(True)]},
    "olmo": {"steps": [byte_level(True)], "normalizer": normalizers.NFC()},
    "llama-bpe": {"steps": splits(LLAMA3), "ignore_merges": True},
    "dbrx": {"steps": [pre.Split(Regex(LLAMA3), "removed", invert=True), byte_level(False)]},
    "qwen2": {"steps": splits(QWEN2), "normalizer": normalizers.NFC()},
    "qwen35": {"steps": splits(QWEN35), "normalizer": normalizers.NFC()},
    "smollm": {"steps": [pre.Digits(individual_digits=True), byte_level(True)]},
    "tekken": {"steps": splits(TEKKEN), "ignore_merges": True},
    "gpt-4o": {"steps": splits(GPT_4O), "ignore_merges": True},
    "falcon": {
        "steps": [
            pre.Punctuation("contiguous"),
            byte_level(True),
            pre.Digits(),
            split("[0-9][0-9][0-9]"),
        ]
    },
    "deepseek-llm": {
        "steps": splits(
            "[\r\n]", DEEPSEEK_CASED, DEEPSEEK_PUNCTUATION, r"\s+$", DEEPSEEK_CJK, r"\p{N}+"
        )
    },
    "deepseek-coder": {
        "steps": splits("[\r\n]", r"\s?\p{L}+", r"\s?\p{P}+", DEEPSEEK_CJK, r"\p{N}")
    },
    "deepseek-v3": {
        "steps": splits(r"\p{N}{1,3}", "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+", DEEPSEEK_V3)
    },
    "bloom": {"steps": splits(r" ?[^(\s|[.,!?…。，、।۔،])]+")},
}

THREE = r"\p{N}{1,3}"
CJK = "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"
THOUSANDS = r"(?=(\d{3})+(?!\d))"
YOUTU_SCRIPTS = "[가-힣ㄱ-ㆎ]+|[！…“”‘’—：；，、-〿︰-﹏]+|[ㄅ-ㄯ]+|" + CJK
AFMOE_SCRIPTS = (
    "[\u4e00-\u9fff\u3400-\u4dbf\uf900-\ufaff\u3040-\u30ff\uff65-\uff9f\u2f00-\u2fdf\u0e40-\u0eff"
    "\u1780-\u17ff\u1000-\u109f\uaa60-\uaa7f\ua9e0-\ua9ff\uac00-\ud7af\u1100-\u11ff]+"
)
HALVING_SPACES = "".join(rf"\s{{{2**power}}}(?!\S)|" for power in range(9, 1, -1))
KIMI = r"[\p{Han}]+|" + GPT_4O.replace(r"\p{M}]", r"\p{M}&&[^\p{Han}]]").replace("/", "")

# The patterns behind further names that llama.cpp's files have.
PATTERNS = {
    "minicpm5": [THREE, LLAMA3.replace("{1,3}", "+")],
    "spark2_5": [THREE, CJK, DEEPSEEK_V3.replace("[\r\n]*|\\s*[\\r\\n]+", "|[\r\n]"), r"\p{N}"],
    "flint": [THREE, CJK, GPT_4O.split(THREE)[0] + r" ?[\p{P}\p{S}]+[\r\n]*" + SPACES],
    "youtu": [YOUTU_SCRIPTS, GPT_4O.replace("{1,3}", "")],
    "laguna": [r"[^\n]+|[\n]+", QWEN2],
    "ufakzeka": [QWEN2.removeprefix(CONTRACTION + "|")],
    "jais-2": [LLAMA3.replace(r"\s+(?!\S)|\s+", HALVING_SPACES + r"\s{1,2}(?!\S)|\s")],
    "exaone-moe": [
        CONTRACTION
        + "|"
        + LEAD
        + r"(?:\p{L}\p{M}*(?: \p{L}\p{M}*)*)+|\p{N}"
        + SYMBOLS
        + r"[\r\n/]?|\s*[\r\n]|\s+(?!\S)|\s+"
    ],
    "k2-horizon": [LLAMA3.replace(r"?\p{L}+", r"?(?:\p{L}|\p{M}|\u200C|\u200D)+")],
    "kimi-k2": [KIMI],
    "zonos3": [THREE + r"| ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S)"],
    "tekken-num3": [TEKKEN.replace(r"|\p{N}|", "|" + THREE + r"(?=(?:\p{N}{3})*(?!\p{N}))|")],
    "tiny_aya": [r"\d{1,3}(?=(?:\d{3})*\b)", GPT_4O],
    "superbpe": [r"\p{N}+", r"\d+", THOUSANDS],
    "afmoe": [r"\d+", THOUSANDS, AFMOE_SCRIPTS, DEEPSEEK_V3],
    "chameleon": [
        "<sentinel:[0-9]+>",
        "(IMGIMG)((A|B|C|D|E|F|G|H|I){1,4})Z",
        r"([\t\n]|    |  )",
        r"\p{N}",
        r"[\p{P}!-/:-@\[-`{-~]",
        r"'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+",
    ],
}
