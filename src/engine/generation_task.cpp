#include "engine/generation_task.h"

#include <algorithm>
#include <limits>

#include "base/stopwatch.h"
#include "sampling/logprobs.h"
#include "sampling/sampler.h"
#include "text/reply_text.h"

namespace suri {
namespace {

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
  GenerationTask(Request request, const Tokenizer& tokenizer, const Limits& limits,
                 std::shared_ptr<Channel> channel)
      : request_(std::move(request)),
        tokenizer_(tokenizer),
        limits_(limits),
        channel_(std::move(channel)),
        sampler_(make_sampler(request_, tokenizer, limits.vocabulary)),
        text_(std::move(request_.stop)) {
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
    GeneratedToken chosen = choose(logits);
    const Token token = chosen.token;
    count_time();
    ++summary_.generated_tokens;

    const auto ends = tokenizer_.end_tokens();
    const bool is_end = std::binary_search(ends.begin(), ends.end(), token);
    if (!is_end) unsent_.text += text_.push(tokenizer_.piece(token, request_.render_special));
    unsent_.tokens.push_back(std::move(chosen));
    if (is_end) {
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
  GeneratedToken choose(std::span<float> logits) {
    if (!request_.top_logprobs) return {sampler_.sample(logits, tokens)};
    std::vector<float> scratch(logits.begin(), logits.end());  // the sampler overwrites its logits
    const Token token = sampler_.sample(scratch, tokens);
    const float log_total = log_sum_exp(logits);
    return {token, logits[token] - log_total,
            top_logprobs(logits, log_total, *request_.top_logprobs)};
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
  ReplyText text_;
  Summary summary_;
  Update unsent_;
  std::optional<Stopwatch> watch_;
};

}  // namespace

std::unique_ptr<Task> make_generation_task(Request request, const Tokenizer& tokenizer,
                                           const Limits& limits, std::shared_ptr<Channel> channel) {
  limits.check(request.prompt, "the prompt");
  if (request.top_logprobs.value_or(0) < 0) fail("top_logprobs cannot be negative");
  if (request.score_prompt_from.value_or(1) < 1) fail("score_prompt_from should be at least 1");
  return std::make_unique<GenerationTask>(std::move(request), tokenizer, limits,
                                          std::move(channel));
}

}  // namespace suri
