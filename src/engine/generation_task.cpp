#include "engine/generation_task.h"

#include <algorithm>
#include <limits>

#include "base/stopwatch.h"
#include "sampling/grammar/constraint.h"
#include "sampling/logprobs.h"
#include "sampling/sampler.h"
#include "text/reply_text.h"

namespace suri {
namespace {

constexpr size_t kMaxPreservedTokens = 256;

Sampler make_sampler(const Request& request, const Tokenizer& tokenizer, int vocabulary) {
  SamplingOptions options = request.sampling;
  for (const Token token : tokenizer.end_tokens()) {
    if (request.ignore_eos && token < vocabulary) {
      options.logit_bias.emplace_back(token, -std::numeric_limits<float>::infinity());
    }
  }
  return {options, vocabulary, [&](Token token) { return tokenizer.piece(token, true); }};
}

class GenerationTask final : public Task {
 public:
  GenerationTask(Request request, const Tokenizer& tokenizer, GrammarTokens& grammar_tokens,
                 const Limits& limits, std::shared_ptr<Channel> channel)
      : request_(std::move(request)),
        tokenizer_(tokenizer),
        limits_(limits),
        channel_(std::move(channel)),
        sampler_(make_sampler(request_, tokenizer, limits.vocabulary)),
        text_(std::move(request_.stop)) {
    if (!request_.grammar.empty() || !request_.json_schema.empty()) {
      const grammar::TokenIndex& index = grammar_tokens.get(tokenizer, limits.vocabulary);
      constraint_.emplace(grammar_tokens.compiler.compile(request_, index), request_, index);
    }
    tokens = std::move(request_.prompt);
    uses_cache = request_.cache_prompt;
    const auto length = static_cast<int>(tokens.size());
    // The logits at a position score the token after it.
    wanted_begin = std::min(request_.score_prompt_from.value_or(length), length) - 1;
    wanted_end = request_.max_tokens == 0 ? length - 1 : length;
    summary_ = {
        .reason = FinishReason::max_tokens, .seed = sampler_.seed(), .prompt_tokens = length};
  }

  bool cancelled() const override { return channel_->cancelled(); }

  void start(int cached) override {
    if (watch_) return;
    watch_.emplace();
    summary_.cached_tokens = cached;
  }

  void take(std::span<float> row) override {
    const std::span<float> logits = row.first(limits_.vocabulary);
    if (wanted_begin + 1 < summary_.prompt_tokens) {
      summary_.prompt_logprobs.push_back(logits[tokens[wanted_begin + 1]] - log_sum_exp(logits));
      return;
    }
    // A grammar that is finished already matches only the empty text.
    std::optional<GeneratedToken> choice = grammar_is_finished() ? std::nullopt : choose(logits);
    if (!choice) {
      summary_.reason = FinishReason::end_of_text;
      return;
    }
    GeneratedToken chosen = std::move(*choice);
    const Token token = chosen.token;
    count_time();
    ++summary_.generated_tokens;

    const bool is_end = tokenizer_.ends_reply(token);
    if (!is_end) unsent_.text += text_.push(shown_text(token));
    unsent_.tokens.push_back(std::move(chosen));
    if (constraint_ && !is_end) constraint_->accept(token);
    if (is_end || grammar_is_finished()) {
      summary_.reason = FinishReason::end_of_text;
    } else if (summary_.generated_tokens == request_.max_tokens || text_.stopped_by()) {
      summary_.reason = FinishReason::max_tokens;  // unless `complete` finds a stop string
    } else if (std::ssize(tokens) == limits_.context) {
      summary_.reason = FinishReason::context_full;
    } else {
      tokens.push_back(token);
      ++wanted_end;
      send();
    }
  }

  void complete() override {
    if (summary_.generated_tokens == 0) count_time();
    unsent_.text += text_.flush();
    if (text_.stopped_by()) return end(FinishReason::stop_string, *text_.stopped_by());
    end(summary_.reason, "");
  }

  void abandon() override {
    unsent_.text += text_.flush();
    end(FinishReason::cancelled, "");
  }

  void fail(const std::string& message) override { end(FinishReason::error, message); }

 private:
  bool grammar_is_finished() const { return constraint_ && constraint_->finished(); }

  std::string_view shown_text(Token token) const {
    const std::string_view text = tokenizer_.piece(token, true);
    const std::vector<std::string>& preserved = request_.preserved_tokens;
    if (std::find(preserved.begin(), preserved.end(), text) != preserved.end()) return text;
    return tokenizer_.piece(token, request_.render_special);
  }

  /// Nothing if `steer` ends the reply.
  std::optional<GeneratedToken> choose(std::span<float> logits) {
    std::vector<float> own;  // the model's, for log-probabilities
    if (request_.top_logprobs) own.assign(logits.begin(), logits.end());
    if (request_.steer && !request_.steer(tokens, logits)) return std::nullopt;
    if (constraint_) constraint_->apply(logits);
    const Token token = sampler_.sample(logits, tokens);
    if (!request_.top_logprobs) return GeneratedToken{token};
    const float log_total = log_sum_exp(own);
    return GeneratedToken{token, own[token] - log_total,
                          top_logprobs(own, log_total, *request_.top_logprobs)};
  }

  void count_time() {
    (summary_.generated_tokens == 0 ? summary_.prompt_seconds : summary_.generation_seconds) +=
        watch_ ? watch_->lap() : 0;
  }

  void end(FinishReason reason, const std::string& detail) {
    summary_.reason = reason;
    summary_.detail = detail;
    unsent_.summary = std::move(summary_);
    send();
  }

  void send() {
    channel_->post([&](Update& update) {
      update.text += unsent_.text;
      std::move(unsent_.tokens.begin(), unsent_.tokens.end(), std::back_inserter(update.tokens));
      update.summary = std::move(unsent_.summary);
      return true;
    });
    unsent_ = {};
  }

  Request request_;
  const Tokenizer& tokenizer_;
  Limits limits_;
  std::shared_ptr<Channel> channel_;
  Sampler sampler_;
  std::optional<grammar::Constraint> constraint_;
  ReplyText text_;
  Summary summary_;
  Update unsent_;
  std::optional<Stopwatch> watch_;
};

}  // namespace

const grammar::TokenIndex& GrammarTokens::get(const Tokenizer& tokenizer, int vocabulary) {
  using Kind = grammar::TokenText::Kind;
  const std::lock_guard lock(mutex_);
  if (index_) return *index_;
  std::vector<grammar::TokenText> texts;
  texts.reserve(vocabulary);
  for (Token token = 0; token < vocabulary; ++token) {
    const Kind kind = tokenizer.piece(token, false).empty() ? Kind::control : Kind::text;
    texts.push_back({tokenizer.piece(token, true), tokenizer.ends_reply(token) ? Kind::end : kind});
  }
  return index_.emplace(std::move(texts));
}

std::unique_ptr<Task> make_generation_task(Request request, const Tokenizer& tokenizer,
                                           GrammarTokens& grammar_tokens, const Limits& limits,
                                           std::shared_ptr<Channel> channel) {
  limits.check(request.prompt, "the prompt");
  if (request.top_logprobs.value_or(0) < 0) fail("top_logprobs cannot be negative");
  if (request.score_prompt_from.value_or(1) < 1) fail("score_prompt_from should be at least 1");
  if (request.preserved_tokens.size() > kMaxPreservedTokens) {
    fail("there are more than {} preserved tokens", kMaxPreservedTokens);
  }
  return std::make_unique<GenerationTask>(std::move(request), tokenizer, grammar_tokens, limits,
                                          std::move(channel));
}

}  // namespace suri
