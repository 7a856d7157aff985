"""Imported tokenizers give the ids that `tokenizers` and `sentencepiece` give."""

import json
import random
import subprocess

import gguf
import pytest
import sentencepiece
import transformers
from tokenizer_samples import (
    PATTERNS,
    PRE_TOKENIZERS,
    SAMPLES,
    byte_level,
    random_texts,
    split,
    splits,
)
from tokenizers import AddedToken, Regex, Tokenizer, models, normalizers, processors, trainers
from tokenizers import pre_tokenizers as pre

from harness import extended

CORPUS = SAMPLES + random_texts(1, 300)
TEXTS = SAMPLES + random_texts(2, 300)


class Probe:
    """Suri's tokenizer for a Hugging Face folder."""

    def __init__(self, build_dir, folder, rows, path):
        self.program, self.path = build_dir / "tokenizer_probe", path
        self.imported = subprocess.run(
            [self.program, folder, str(rows), path], input="", capture_output=True, text=True
        )

    def ask(self, lines):
        assert self.imported.returncode == 0, self.imported.stderr
        out = subprocess.check_output([self.program, self.path], input="\n".join(lines), text=True)
        return [[int(number) for number in line.split()] for line in out.splitlines()]

    def encode(self, texts, special=False):
        return self.ask(f"encode {special:d} {special:d} x{text.encode().hex()}" for text in texts)

    def fields(self):
        fields = gguf.GGUFReader(self.path).fields.items()
        return {key.removeprefix("tokenizer."): field.contents() for key, field in fields}


@pytest.fixture
def load(build_dir, tmp_path):
    return lambda folder, rows=2000: Probe(build_dir, folder, rows, tmp_path / "vocabulary.gguf")


@pytest.fixture
def load_saved(load, tmp_path):
    def save(tokenizer, rows=2000, **files):
        tokenizer.save(str(tmp_path / "tokenizer.json"))
        for name, content in files.items():
            (tmp_path / f"{name}.json").write_text(json.dumps(content))
        return load(tmp_path, rows)

    return save


def assert_same_ids(probe, tokenizer, pairs=False):
    tokenizer.no_padding()
    tokenizer.no_truncation()
    added = [token.content for token in tokenizer.get_added_tokens_decoder().values()]
    rng = random.Random(3)
    marked = [
        "a" + "".join(rng.choice([*added, *added, " ", "  ", "\n", "word", "<"]) for _ in range(6))
        for _ in range(60)
    ]
    texts = TEXTS + marked
    for text, ids in zip(texts, probe.encode(texts, special=True), strict=True):
        assert ids == tokenizer.encode(text).ids, ascii(text)
    for text, ids in zip(TEXTS, probe.encode(TEXTS), strict=True):
        assert ids == tokenizer.encode(text, add_special_tokens=False).ids, ascii(text)
    if pairs:
        query, document = "Where is Köln?", "On the Rhine, in 德国."
        expected = tokenizer.encode(query, document)
        line = f"pair x{query.encode().hex()} x{document.encode().hex()}"
        assert probe.ask([line]) == [expected.ids + expected.type_ids]


def assert_round_trips(probe, texts):
    echoes = probe.ask(f"echo x{text.encode().hex()}" for text in texts)
    assert [bytes(echo).decode() for echo in echoes] == texts


@pytest.mark.parametrize(
    "repo, pairs",
    [
        ("HuggingFaceTB/SmolLM2-135M-Instruct", False),
        ("openai-community/gpt2", False),
        ("FacebookAI/roberta-base", True),
        ("sentence-transformers/all-MiniLM-L6-v2", True),
        ("google-bert/bert-base-cased", True),
        ("sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2", True),
    ],
)
def test_published_tokenizers(hub_snapshot, load, repo, pairs):
    folder = hub_snapshot(repo, ["*.json"])
    probe = load(folder, json.loads((folder / "config.json").read_text())["vocab_size"])
    assert probe.imported.stderr == ""
    assert_same_ids(probe, Tokenizer.from_file(str(folder / "tokenizer.json")), pairs)


def train_byte_bpe(steps, normalizer=None, ignore_merges=False):
    """Trained on unsplit text, so that a cut in the wrong place shows in the ids."""
    tokenizer = Tokenizer(models.BPE(ignore_merges=ignore_merges))
    tokenizer.pre_tokenizer = byte_level(False)
    trainer = trainers.BpeTrainer(
        vocab_size=1800,
        initial_alphabet=pre.ByteLevel.alphabet(),
        special_tokens=["<|start|>", "<|stop|>"],
        show_progress=False,
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    # No merge leads to " zebra", so only ignore_merges can.
    file = json.loads(tokenizer.to_str())
    file["model"]["vocab"]["Ġzebra"] = len(file["model"]["vocab"])
    tokenizer = Tokenizer.from_str(json.dumps(file))
    tokenizer.pre_tokenizer = pre.Sequence(steps)
    tokenizer.normalizer = normalizer
    tokenizer.add_tokens(["<think>", "<think>>", AddedToken("<eat>", lstrip=True, rstrip=True)])
    return tokenizer


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_known_pre_tokenizers(load_saved, name):
    tokenizer = train_byte_bpe(**PRE_TOKENIZERS[name])
    probe = load_saved(tokenizer)
    assert_same_ids(probe, tokenizer)
    fields = probe.fields()
    assert fields["ggml.pre"] == name
    assert not {"suri.splits", "suri.ignore_merges", "suri.normal_form"} & set(fields)
    if tokenizer.normalizer is None:
        assert_round_trips(probe, TEXTS)


def test_names_that_only_other_converters_write(load_saved, tmp_path):
    tokenizer = train_byte_bpe([byte_level(False)])
    probe = load_saved(tokenizer)
    imported = probe.path
    for name, patterns in PATTERNS.items():
        keys = {"tokenizer.ggml.pre": name, "tokenizer.suri.splits": None}
        probe.path = extended(imported, tmp_path / f"{name}.gguf", keys)
        tokenizer.pre_tokenizer = pre.Sequence(splits(*patterns))
        tokenizer.model.ignore_merges = name in ("minicpm5", "youtu", "tekken-num3")
        for text, ids in zip(TEXTS, probe.encode(TEXTS), strict=True):
            assert ids == tokenizer.encode(text).ids, f"{name}: {text!a}"


def test_several_tokens_may_open_a_text(load_saved):
    tokenizer = train_byte_bpe([byte_level(True)])
    special = [("<|start|>", 0), ("<|stop|>", 1)]
    tokenizer.post_processor = processors.TemplateProcessing(
        "<|start|> <|stop|> $A", special_tokens=special
    )
    assert_same_ids(load_saved(tokenizer), tokenizer)


UNNAMED = {
    "digit groups": {"steps": [split(r"(?=(\d{3})+(?!\d))"), byte_level(True)]},
    "literal": {"steps": [pre.Split(".", "contiguous"), pre.Punctuation(), byte_level(False)]},
    "prefix space": {"steps": [pre.ByteLevel(add_prefix_space=True)], "ignore_merges": True},
    "NFKC": {"steps": [byte_level(True)], "normalizer": normalizers.NFKC()},
}


@pytest.mark.parametrize("name", UNNAMED)
def test_pre_tokenizers_without_a_name(load_saved, name):
    tokenizer = train_byte_bpe(**UNNAMED[name])
    assert_same_ids(load_saved(tokenizer), tokenizer)


def test_the_default_pre_tokenizer_is_llama_cpps(llama_cpp, load_saved, tmp_path):
    probe = load_saved(train_byte_bpe([byte_level(False)]))
    keys = {"tokenizer.ggml.pre": "default", "tokenizer.suri.splits": None}
    probe.path = extended(probe.path, tmp_path / "default.gguf", keys)
    text = "It's 1234567 (or $5+`x`)...  don't\n\n  Köln, 12,50 € ~|^ <=> 德国!"
    command = [llama_cpp("llama-tokenize"), "-m", probe.path, "--ids", "--log-disable", "-p", text]
    assert [json.loads(subprocess.check_output(command))] == probe.encode([text])


FLAGGED_TOKENS = [
    AddedToken("Café", normalized=True),
    AddedToken("ﬁn", normalized=True),
    AddedToken("ing", single_word=True, normalized=False),
    AddedToken("Köln", single_word=True, normalized=True),
]
FLAGGED_TEXTS = [
    "Café CAFÉ cafe\u0301 Cafe\u0301s fin ﬁnal",
    "ing sing ing. (ing) ing_ éing 1ing inging ing",
    "KÖLN Kölner Ko\u0308ln, 德Köln",
]


def assert_follows_token_flags(load_saved, tokenizer):
    tokenizer.add_tokens(FLAGGED_TOKENS)
    expected = [tokenizer.encode(text, add_special_tokens=False).ids for text in FLAGGED_TEXTS]
    assert load_saved(tokenizer).encode(FLAGGED_TEXTS) == expected


def test_added_tokens_may_be_normalized_or_single_words(load_saved):
    assert_follows_token_flags(load_saved, train_byte_bpe([byte_level(True)], normalizers.NFKC()))


def test_a_byte_that_the_vocabulary_lacks_may_be_the_unknown_token(load_saved):
    ids = {"<unk>": 0, "a": 1, "b": 2, "ab": 3}
    tokenizer = Tokenizer(models.BPE(ids, [("a", "b")], unk_token="<unk>"))
    tokenizer.pre_tokenizer = byte_level(True)
    assert load_saved(tokenizer).encode(["abxyab axb"]) == [tokenizer.encode("abxyab axb").ids]


@pytest.mark.parametrize(("fuse_unk", "split"), [(True, False), (False, True)])
def test_unknown_characters_and_cuts_at_spaces(load_saved, fuse_unk, split):
    ids = {"<unk>": 0, "▁": 1, "a": 2, "▁▁": 3, "a▁": 4}
    merges = [("▁", "▁"), ("a", "▁")]
    tokenizer = Tokenizer(models.BPE(ids, merges, unk_token="<unk>", fuse_unk=fuse_unk))
    tokenizer.pre_tokenizer = pre.Metaspace(split=split)
    assert load_saved(tokenizer).encode(["a axyz   a"]) == [tokenizer.encode("a axyz   a").ids]


def train_sentence_piece(folder, **options):
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS),
        model_prefix=str(folder / "tokenizer"),
        vocab_size=900,
        hard_vocab_limit=False,
        character_coverage=0.98,
        num_threads=1,
        minloglevel=2,
        **options,
    )
    return sentencepiece.SentencePieceProcessor(model_file=str(folder / "tokenizer.model"))


LLAMA = {
    "model_type": "bpe",
    "byte_fallback": True,
    "normalization_rule_name": "identity",
    "remove_extra_whitespaces": False,
    "allow_whitespace_only_pieces": True,
}
SENTENCE_PIECE = {
    "llama": LLAMA,
    "gemma": LLAMA | {"add_dummy_prefix": False, "user_defined_symbols": ["▁▁", "▁▁▁", "<b>"]},
    "unknowns": LLAMA | {"byte_fallback": False, "remove_extra_whitespaces": True},
}


@pytest.mark.parametrize("name", SENTENCE_PIECE)
def test_tokenizer_model(load, tmp_path, name):
    oracle = train_sentence_piece(tmp_path, **SENTENCE_PIECE[name])
    probe = load(tmp_path)
    texts = [text for text in TEXTS if "▁" not in text]  # a space to Suri, as to `tokenizers`
    for text, ids in zip(texts, probe.encode(texts), strict=True):
        assert ids == oracle.encode(text), ascii(text)
    if name != "unknowns":
        assert_round_trips(probe, texts)


MARK_SPACES = normalizers.Replace(" ", "▁")
SPACE_STEPS = {
    "llama 2": (normalizers.Sequence([normalizers.Prepend("▁"), MARK_SPACES]), None),
    "mistral": (None, pre.Metaspace(prepend_scheme="first", split=False)),
    "always": (None, pre.Metaspace(prepend_scheme="always", split=False)),
    "gemma": (MARK_SPACES, pre.Split(" ", "merged_with_previous")),
}


@pytest.mark.parametrize("name", SPACE_STEPS)
def test_sentence_piece_style_bpe(load_saved, tmp_path, name):
    trained = train_sentence_piece(tmp_path, **LLAMA)
    vocab = {trained.id_to_piece(i): i for i in range(len(trained))}
    halves = [(piece[:i], piece[i:]) for piece in vocab for i in range(1, len(piece))]
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = SPACE_STEPS[name]
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.add_special_tokens([AddedToken("<|user|>", rstrip=True, normalized=False)])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    assert_same_ids(load_saved(tokenizer), tokenizer)


@pytest.fixture
def character_bpe(tmp_path):
    """Like Gemma 4's. Its merges are shuffled and thinned, so no scores could stand for them."""
    trained = train_sentence_piece(tmp_path, **LLAMA)
    vocab = {trained.id_to_piece(i): i for i in range(len(trained))}
    halves = [(piece[:i], piece[i:]) for piece in vocab for i in range(1, len(piece))]
    merges = [(left, right) for left, right in halves if left in vocab and right in vocab]
    merges = random.Random(4).sample(merges, len(merges) * 3 // 4)
    tokenizer = Tokenizer(models.BPE(vocab, merges, unk_token="<unk>", byte_fallback=True))
    tokenizer.normalizer, tokenizer.pre_tokenizer = SPACE_STEPS["gemma"]
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>", "<|turn>", "<turn|>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", 1)])
    return tokenizer


GEMMA4 = {"model_type": "gemma4_text"}


def test_gemma_4_under_each_of_its_labels(load_saved, tmp_path, character_bpe):
    probe = load_saved(character_bpe, config=GEMMA4)
    assert probe.fields()["ggml.model"] == "gemma4"
    assert_same_ids(probe, character_bpe)
    assert_round_trips(probe, [text for text in TEXTS if "▁" not in text])
    imported = probe.path

    def relabel(model, name, **keys):
        keys |= {"model": model, "pre": name, "add_space_prefix": None}
        keys = {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
        probe.path = extended(imported, tmp_path / f"{name}.gguf", keys)
        return probe

    assert_same_ids(relabel("llama", "gemma4", add_bos_token=False), character_bpe)
    assert_same_ids(relabel("gpt2", "granite-embed-multi-311m"), character_bpe)
    character_bpe.pre_tokenizer = pre.Metaspace()
    assert_same_ids(relabel("gpt2", "mmbert"), character_bpe)
    character_bpe.pre_tokenizer = pre.Metaspace(prepend_scheme="first", split=False)
    first = {"metaspace.prepend_scheme": "first"}
    assert_same_ids(relabel("gpt2", "domyn-small", **first), character_bpe)


@pytest.mark.parametrize("spaces", ["split", "collapse", "keep"])
def test_unigram(load_saved, tmp_path, spaces):
    from sentencepiece.sentencepiece_model_pb2 import ModelProto

    trained = ModelProto.FromString(train_sentence_piece(tmp_path).serialized_model_proto())
    # Sums of these are exact, so that rounding cannot decide between equal divisions.
    pieces = [(piece.piece, round(piece.score * 1024) / 1024) for piece in trained.pieces]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0))
    steps = [normalizers.Precompiled(trained.normalizer_spec.precompiled_charsmap)]
    steps += [normalizers.Replace(Regex(" {2,}"), " ")] * (spaces == "collapse")
    tokenizer.normalizer = normalizers.Sequence(steps)
    cuts = [pre.WhitespaceSplit()] * (spaces == "split")
    tokenizer.pre_tokenizer = pre.Sequence([*cuts, pre.Metaspace()])
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    tokenizer.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 1))
    assert_same_ids(load_saved(tokenizer), tokenizer, pairs=True)


def train_word_piece(longest_word=100, **options):
    tokenizer = Tokenizer(
        models.WordPiece(unk_token="[UNK]", max_input_chars_per_word=longest_word)
    )
    tokenizer.normalizer = normalizers.BertNormalizer(**options)
    tokenizer.pre_tokenizer = pre.BertPreTokenizer()
    special = ["[UNK]", "[CLS]", "[SEP]"]
    trainer = trainers.WordPieceTrainer(
        vocab_size=1500, special_tokens=special, show_progress=False
    )
    tokenizer.train_from_iterator(CORPUS, trainer)
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    return tokenizer


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"lowercase": False, "longest_word": 6},
        {"strip_accents": False, "handle_chinese_chars": False},
    ],
    ids=str,
)
def test_word_piece(load_saved, options):
    tokenizer = train_word_piece(**options)
    assert_same_ids(load_saved(tokenizer), tokenizer, pairs=True)


def test_word_piece_matches_added_tokens_after_lowering_them(load_saved):
    assert_follows_token_flags(load_saved, train_word_piece())


@pytest.mark.parametrize(
    "options",
    [
        {"tokenizer_class": "BertTokenizer", "do_lower_case": False},
        {"tokenizer_class": "GPT2Tokenizer", "add_prefix_space": True},
        {"tokenizer_class": "PreTrainedTokenizerFast", "additional_special_tokens": ["e"]},
    ],
    ids=lambda options: options["tokenizer_class"],
)
def test_tokenizer_config_wins_where_it_does_in_transformers(load_saved, tmp_path, plain, options):
    tokenizer = train_word_piece() if "do_lower_case" in options else plain
    text = "Where is Köln?"
    [ids] = load_saved(tokenizer, tokenizer_config=options).encode([text], special=True)
    assert ids == transformers.AutoTokenizer.from_pretrained(tmp_path).encode(text)
    assert ids != tokenizer.encode(text).ids


@pytest.fixture(scope="module")
def plain():
    return train_byte_bpe(**PRE_TOKENIZERS["gpt-2"])


def test_roles_templates_and_padding(load_saved, tmp_path, plain):
    think = plain.token_to_id("<think>")
    named = [{"name": "default", "template": "old"}, {"name": "tool use", "template": "tools"}]
    (tmp_path / "chat_template.jinja").write_bytes("\ufeffnew\r\n".encode())
    probe = load_saved(
        plain,
        tokenizer_config={"add_bos_token": True, "eos_token": "<|stop|>", "chat_template": named},
        special_tokens_map={"bos_token": {"content": "<|start|>"}},
        config={"eos_token_id": 500, "pad_token_id": -1},
        generation_config={"eos_token_id": [1, 600, think]},
    )
    assert probe.encode(["", "<|start|>"], special=True) == [[0], [0]]
    assert probe.ask(["ends"]) == [[1, 600, think]]
    fields = probe.fields()
    assert (fields["chat_template"], fields["chat_template.tool_use"]) == ("new\n", "tools")
    assert fields["chat_templates"] == ["tool_use"]
    assert (fields["ggml.tokens"][-1], fields["ggml.token_type"][-1]) == ("[PAD1999]", 5)
    assert "ggml.padding_token_id" not in fields


TWO_CLOSINGS = {
    "type": "TemplateProcessing",
    "single": [{"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "both"}}],
    "special_tokens": {"both": {"ids": [0, 1]}},
}
DAMAGE = {
    "no model": (lambda file: file.pop("model"), "model"),
    "too many tokens": (lambda file: file["model"]["vocab"].update(z=5000), "5000"),
    "unknown step": (lambda file: file.update(normalizer={"type": "Lowercase"}), "Lowercase"),
    "dropout": (lambda file: file["model"].update(dropout=0.1), "dropout"),
    "two closings": (lambda file: file.update(post_processor=TWO_CLOSINGS), "several tokens"),
}


@pytest.mark.parametrize("name", DAMAGE)
def test_a_damaged_tokenizer_is_refused(load, tmp_path, plain, name):
    damage, word = DAMAGE[name]
    file = json.loads(plain.to_str())
    damage(file)
    (tmp_path / "tokenizer.json").write_text(json.dumps(file))
    done = load(tmp_path).imported
    assert done.returncode == 1
    assert "tokenizer.json" in done.stderr and word in done.stderr


def test_a_missing_or_cut_tokenizer_model_is_refused(load, tmp_path):
    assert "no tokenizer.json" in load(tmp_path).imported.stderr
    train_sentence_piece(tmp_path, **LLAMA)
    path = tmp_path / "tokenizer.model"
    path.write_bytes(path.read_bytes()[:-3])
    assert "tokenizer.model: it is cut short" in load(tmp_path).imported.stderr


@pytest.mark.parametrize("kind", ["bytes", "sentencepiece", "gemma4"])
def test_llama_cpp_reads_the_keys(llama_cpp, load, load_saved, request, tmp_path, plain, kind):
    if kind == "bytes":
        probe = load_saved(plain)
    elif kind == "gemma4":
        probe = load_saved(request.getfixturevalue("character_bpe"), config=GEMMA4)
    else:
        train_sentence_piece(tmp_path, **LLAMA)
        probe = load(tmp_path)
    text = SAMPLES[1]
    command = [llama_cpp("llama-tokenize"), "-m", probe.path, "--ids", "--log-disable", "-p", text]
    assert [json.loads(subprocess.check_output(command))] == probe.encode([text], special=True)
