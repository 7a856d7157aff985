#include "text/chat/infill.h"

#include <algorithm>
#include <array>

#include "base/error.h"

namespace suri::chat {
namespace {

using Tokens = std::vector<Token>;

struct Spellings {
  std::optional<Token> InfillTokens::*token;
  /// After "tokenizer.ggml.": the key, and its older name.
  std::array<std::string_view, 2> keys;
  std::array<std::string_view, 7> texts;
};

constexpr Spellings kSpellings[] = {
    {&InfillTokens::prefix,
     {"fim_pre_token_id", "prefix_token_id"},
     {"<|fim_prefix|>", "<fim_prefix>", "<fim-prefix>", "<｜fim▁begin｜>", "<|code_prefix|>",
      "<PRE>", " <PRE>"}},
    {&InfillTokens::suffix,
     {"fim_suf_token_id", "suffix_token_id"},
     {"<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "<｜fim▁hole｜>", "<|code_suffix|>",
      "<SUF>", " <SUF>"}},
    {&InfillTokens::middle,
     {"fim_mid_token_id", "middle_token_id"},
     {"<|fim_middle|>", "<fim_middle>", "<fim-middle>", "<｜fim▁end｜>", "<|code_middle|>", "<MID>",
      " <MID>"}},
    {&InfillTokens::repository,
     {"fim_rep_token_id"},
     {"<|fim_repo|>", "<|repo_name|>", "<fim-repo>", "<repo_name>", "<reponame>"}},
    {&InfillTokens::file, {"fim_sep_token_id"}, {"<|file_sep|>", "<file_sep>"}},
};

void append(Tokens& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

/// Some files give these tokens a type that plain text can become, so each is spelled in two parts.
Tokens encode_text(std::string_view text, const InfillTokens& special, const Tokenizer& tokenizer) {
  Tokens tokens;
  for (const Token token : tokenizer.encode(text, {})) {
    const auto is_token = [&](const Spellings& known) { return special.*known.token == token; };
    const std::string_view piece = tokenizer.piece(token, true);
    if (piece.empty() || std::none_of(std::begin(kSpellings), std::end(kSpellings), is_token)) {
      tokens.push_back(token);
      continue;
    }
    append(tokens, tokenizer.encode(piece.substr(0, piece.size() - 1), {}));
    append(tokens, tokenizer.encode(piece.substr(piece.size() - 1), {}));
  }
  return tokens;
}

/// The other files, laid out as llama-server does it.
Tokens encode_files(const InfillRequest& request, const InfillTokens& special,
                    const Tokenizer& tokenizer) {
  Tokens tokens;
  const auto add = [&](std::optional<Token> token, std::string_view text) {
    if (token) tokens.push_back(*token);
    append(tokens, encode_text(text, special, tokenizer));
  };
  if (special.repository) add(special.repository, "myproject\n");
  for (const InfillRequest::File& file : request.files) {
    const std::string name = file.name.empty() ? "tmp" : file.name;
    add(special.file, special.file ? name + '\n' : "\n\n--- snippet ---\n\n");
    add({}, file.text);
  }
  if (special.file) add(special.file, "filename\n");
  return tokens;
}

}  // namespace

InfillTokens::InfillTokens(const Metadata& metadata, const Tokenizer& tokenizer) {
  for (const Spellings& known : kSpellings) {
    for (const std::string_view key : known.keys) {
      if (key.empty() || this->*known.token) continue;
      const auto id = metadata.integer(format("tokenizer.ggml.{}", key));
      if (id && *id >= 0 && *id < tokenizer.size()) this->*known.token = static_cast<Token>(*id);
    }
  }
  for (Token token = 0; token < tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.piece(token, true);
    if (!piece.ends_with('>')) continue;
    for (const Spellings& known : kSpellings) {
      const bool is_known = std::count(known.texts.begin(), known.texts.end(), piece) > 0;
      if (is_known && !(this->*known.token)) this->*known.token = token;
    }
  }
}

Tokens infill_prompt(const InfillRequest& request, const InfillTokens& special,
                     const Tokenizer& tokenizer) {
  if (!special.prefix || !special.suffix || !special.middle) {
    fail(
        "this model cannot fill in the middle: it has no fill-in-the-middle tokens, such as "
        "<|fim_prefix|>; use a code model such as Qwen2.5-Coder");
  }
  Tokens prompt = tokenizer.encode("", {.add_special = true});
  prompt.resize(prompt.size() - tokenizer.closing_token_count());
  const Tokens files = encode_files(request, special, tokenizer);
  const Tokens prefix = encode_text(request.prefix, special, tokenizer);
  const Tokens suffix = encode_text(request.suffix, special, tokenizer);

  size_t room = files.size() + prefix.size() + suffix.size();
  if (request.max_prompt_tokens > 0) {
    const size_t limit = request.max_prompt_tokens;
    room = limit - std::min(limit, prompt.size() + 3);
  }
  // The suffix is sure of a quarter of the room, and the files get what is left.
  const size_t prefix_size = std::min(prefix.size(), room - std::min(suffix.size(), room / 4));
  const size_t suffix_size = std::min(suffix.size(), room - prefix_size);
  append(prompt, std::span(files).last(std::min(files.size(), room - prefix_size - suffix_size)));
  prompt.push_back(*special.prefix);
  append(prompt, std::span(prefix).last(prefix_size));
  prompt.push_back(*special.suffix);
  append(prompt, std::span(suffix).first(suffix_size));
  prompt.push_back(*special.middle);
  return prompt;
}

}  // namespace suri::chat
