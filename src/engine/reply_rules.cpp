#include "engine/reply_rules.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/os/process.h"

namespace suri {
namespace {

constexpr size_t kMaxPreservedTokens = 256;
/// The replies of a request divide one constraint's memory between them, down to this share.
constexpr size_t kMostMemoryShares = 16;

Request checked(Request request) {
  if (request.top_logprobs.value_or(0) < 0) fail("top_logprobs cannot be negative");
  if (request.score_prompt_from.value_or(1) < 1) fail("score_prompt_from should be at least 1");
  if (request.preserved_tokens.size() > kMaxPreservedTokens) {
    fail("there are more than {} preserved tokens", kMaxPreservedTokens);
  }
  return request;
}

Sampler make_sampler(SamplingOptions options, bool ignore_eos, const Tokenizer& tokenizer,
                     int vocabulary) {
  const auto ban = [&](std::span<const Token> tokens) {
    for (const Token token : tokens) {
      if (token < vocabulary) options.logit_bias.emplace_back(token, kBanned);
    }
  };
  ban(tokenizer.suppressed_tokens());
  if (ignore_eos) ban(tokenizer.end_tokens());
  return {options, vocabulary, [&](Token token) { return tokenizer.piece(token, true); }};
}

}  // namespace

ReplyRules::ReplyRules(Request given, const Tokenizer& words, GrammarTokens& grammar_tokens,
                       int vocabulary_size, size_t replies)
    : request(checked(std::move(given))),
      tokenizer(words),
      vocabulary(vocabulary_size),
      sampler(make_sampler(std::exchange(request.sampling, {}), request.ignore_eos, tokenizer,
                           vocabulary)),
      phrases(std::exchange(request.banned_phrases, {}),
              [this](Token token) { return text_of(token); }),
      text(std::exchange(request.stop, {}), request.reply_syntax),
      constraint_memory(grammar::Constraint::kDefaultMemory / std::min(replies, kMostMemoryShares)),
      bytes(sampler.bytes() + phrases.bytes() + text.bytes()) {
  for (const std::string& preserved : request.preserved_tokens) bytes += preserved.size();
  if (request.reply_syntax && request.reply_syntax->thought_budget >= 0) {
    thought_budget.emplace(request.reply_syntax, tokenizer);
  }
  if (request.grammar.empty() && request.json_schema.empty()) return;
  const grammar::TokenIndex& index = grammar_tokens.get(tokenizer, vocabulary);
  const auto compiled = grammar_tokens.compiler.compile(request, index);
  const double started = os::thread_seconds();
  constraint = grammar::Constraint(compiled, request, index).fresh(constraint_memory);
  first_mask_seconds = os::thread_seconds() - started;
  bytes += compiled->bytes() + request.grammar.size() + request.json_schema.size();
}

std::string_view ReplyRules::text_of(Token token) const {
  if (tokenizer.ends_reply(token)) return {};
  const std::string_view usual = tokenizer.piece(token, request.render_special);
  if (!usual.empty()) return usual;
  const std::string_view shown = tokenizer.piece(token, true);
  const std::vector<std::string>& preserved = request.preserved_tokens;
  return std::find(preserved.begin(), preserved.end(), shown) != preserved.end() ? shown : usual;
}

}  // namespace suri
