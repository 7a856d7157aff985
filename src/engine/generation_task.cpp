#include "engine/generation_task.h"

#include <algorithm>
#include <deque>
#include <utility>

#include "base/stopwatch.h"
#include "engine/token_chooser.h"
#include "sampling/logprobs.h"
#include "text/reply_text.h"

namespace suri {
namespace {

/// Besides its prompt: the task, its channel, and what a front end keeps for each reply.
constexpr uint64_t kBytesPerReply = 4096;

class GenerationTask final : public Task {
 public:
  GenerationTask(std::shared_ptr<const ReplyRules> rules, std::vector<Token> prompt, uint64_t seed,
                 const Limits& limits, std::shared_ptr<Channel> channel)
      : rules_(std::move(rules)),
        request_(rules_->request),
        limits_(limits),
        channel_(std::move(channel)),
        text_(rules_->text),
        thought_budget_(rules_->thought_budget) {
    tokens = std::move(prompt);
    cache_namespace = request_.cache_namespace;
    uses_cache = request_.cache_prompt;
    const auto length = static_cast<int>(tokens.size());
    // The logits at a position score the token after it.
    wanted_begin = std::min(request_.score_prompt_from.value_or(length), length) - 1;
    wanted_end = request_.max_tokens == 0 ? length - 1 : length;
    if (rules_->phrases.has_phrases()) revocable_from = length - 1;
    summary_ = {.reason = FinishReason::max_tokens, .seed = seed, .prompt_tokens = length};
  }

  bool cancelled() const override { return channel_->cancelled(); }

  void start(int cached) override {
    if (watch_) return;
    watch_.emplace();
    summary_.cached_tokens = cached;
    note_computed(cached);
    report();
  }

  void note_computed(int count) override {
    // After a pause, positions are computed again.
    const int done = std::min(count, summary_.prompt_tokens);
    if (!request_.report_progress || done <= reported_done_) return;
    reported_done_ = done;
    summary_.prompt_seconds += watch_ ? watch_->lap() : 0;
    unsent_.progress = {summary_.prompt_tokens, summary_.cached_tokens, done,
                        summary_.prompt_seconds};
  }

  void take(std::span<float> row) override {
    const std::span<float> logits = row.first(limits_.vocabulary);
    if (is_scoring_prompt()) return score_prompt_token(logits);
    TokenChooser::Choice choice = chooser().choose(logits, tokens, forced_token());
    if (choice.token) {
      add(std::move(*choice.token));
    } else if (choice.abandoned > 0) {
      go_back(choice.abandoned);
    } else {
      summary_.reason = FinishReason::end_of_text;
    }
  }

  bool try_take(Shortlist& shortlist) override {
    if (is_scoring_prompt() || forced_token()) return false;
    const std::optional<Token> token = chooser().choose(shortlist, tokens);
    if (token) add({*token});
    return token.has_value();
  }

  void report() override {
    if (!unsent_.tokens.empty() || unsent_.progress) send();
  }

  std::shared_ptr<Chore> chore() const override {
    return chooser_ ? chooser_->mask_search() : nullptr;
  }
  double chore_seconds() const override { return chooser_ ? chooser_->mask_seconds() : 0; }

  int guess_limit() const override {
    const int positions = limits_.context - static_cast<int>(tokens.size());
    if (request_.max_tokens < 0) return positions;
    return std::min(positions, request_.max_tokens - summary_.generated_tokens - 1);
  }

  std::optional<Token> imitate(std::span<float> row, std::span<const Token> guesses) override {
    return imitate_after(guesses, row.first(limits_.vocabulary));
  }

  std::optional<Token> imitate(Shortlist& shortlist, std::span<const Token> guesses) override {
    return imitate_after(guesses, shortlist);
  }

  bool wants_shift() const override { return overflow_.has_value(); }

  void shift() override {
    const Dropped dropped = dropped_in_shift();
    tokens.erase(tokens.begin() + dropped.begin, tokens.begin() + dropped.end);
    std::erase_if(turn_ends, [&](int end) { return end > dropped.begin; });
    wanted_begin = wanted_end = length();
    append(std::exchange(overflow_, {}).value());
    // Random numbers go by the position, and these positions have had theirs.
    constexpr uint64_t kSeedStep = 0x9E3779B97F4A7C15;
    chooser().reseed(summary_.seed + kSeedStep * ++summary_.context_shifts);
    report();
  }

  void complete() override {
    if (summary_.generated_tokens == 0) count_time();
    flush();
    if (text_.stopped_by()) return end(FinishReason::stop_string, *text_.stopped_by());
    end(summary_.reason, "");
  }

  void abandon() override {
    flush();
    end(FinishReason::cancelled, "");
  }

  void fail(const std::string& message) override {
    release(0);
    end(FinishReason::error, message);
  }

 private:
  /// A token that has been chosen but not sent, since it may begin a banned phrase.
  struct Held {
    GeneratedToken token;
    ReplyText::Place before;
    std::optional<ThoughtBudget> budget_before;
    std::string text;
  };

  struct Dropped {
    int begin;
    int end;
  };

  /// It is made when it is first needed, so that a reply that waits takes little memory.
  TokenChooser& chooser() {
    return chooser_ ? *chooser_ : chooser_.emplace(*rules_, summary_.seed);
  }

  std::optional<Token> forced_token() const {
    return thought_budget_ ? thought_budget_->due() : std::nullopt;
  }

  bool is_scoring_prompt() const {
    return summary_.context_shifts == 0 && wanted_begin + 1 < summary_.prompt_tokens;
  }

  /// The positions that a full sequence would lose. There are none if it may not or cannot shift.
  Dropped dropped_in_shift() {
    if (!request_.kept_in_shift) return {};
    const int asked = std::min(*request_.kept_in_shift, length());
    const int bos = tokens.front() == rules_->tokenizer.bos() ? 1 : 0;
    // Keeping nearly everything would mean a shift every few tokens.
    int begin = std::min(asked < 0 ? summary_.prompt_tokens : asked + bos, length() * 3 / 4);
    if (!pictures.empty()) begin = std::max(begin, pictures.back().end);
    // A banned phrase may yet send the reply back to the token before those that are held.
    return {begin, std::min(begin + (length() - begin) / 2, length() - chooser().held())};
  }

  void score_prompt_token(std::span<const float> logits) {
    const float log_total = log_sum_exp(logits);
    summary_.prompt_logprobs.push_back(logits[tokens[wanted_begin + 1]] - log_total);
    if (!request_.top_logprobs) return;
    summary_.prompt_top.push_back(top_logprobs(logits, log_total, *request_.top_logprobs));
  }

  template <class Logits>
  std::optional<Token> imitate_after(std::span<const Token> guesses, Logits&& logits) {
    const size_t length = tokens.size();
    tokens.insert(tokens.end(), guesses.begin(), guesses.end());
    const std::optional<Token> guess = chooser().imitate(logits, tokens, guesses.empty());
    tokens.resize(length);
    return guess;
  }

  void add(GeneratedToken chosen) {
    const Token token = chosen.token;
    count_time();
    ++summary_.generated_tokens;
    Held& held = held_.emplace_back(Held{std::move(chosen), text_.place(), thought_budget_});
    const std::string_view piece = rules_->text_of(token);
    const bool is_hidden = piece.empty() && !rules_->tokenizer.ends_reply(token);
    held.text =
        is_hidden ? text_.push_hidden(rules_->tokenizer.piece(token, true)) : text_.push(piece);
    if (thought_budget_) thought_budget_->add(token, piece, text_.ends_in_a_character());

    if (rules_->tokenizer.ends_reply(token) || chooser().grammar_is_exhausted()) {
      summary_.reason = FinishReason::end_of_text;
    } else if (summary_.generated_tokens == request_.max_tokens || text_.stopped_by()) {
      summary_.reason = FinishReason::max_tokens;  // unless `complete` finds a stop string
    } else if (std::ssize(tokens) == limits_.context) {
      summary_.reason = FinishReason::context_full;
      if (const Dropped dropped = dropped_in_shift(); dropped.begin < dropped.end)
        overflow_ = token;
    } else {
      append(token);
      if (summary_.generated_tokens == 1) report();  // not even a draft model may delay this one
    }
  }

  void append(Token token) {
    tokens.push_back(token);
    if (rules_->phrases.has_phrases()) revocable_from = wanted_end - chooser().held();
    ++wanted_end;
    release(chooser().held());
  }

  void go_back(int count) {
    text_.go_back((held_.end() - count)->before);
    thought_budget_ = (held_.end() - count)->budget_before;
    held_.erase(held_.end() - count, held_.end());
    tokens.resize(tokens.size() - count);
    summary_.generated_tokens -= count;
  }

  /// Makes all but the last `kept` tokens ready to send.
  void release(size_t kept) {
    for (; held_.size() > kept; held_.pop_front()) {
      unsent_.text += held_.front().text;
      unsent_.tokens.push_back(std::move(held_.front().token));
    }
  }

  void flush() {
    release(0);
    unsent_.text += text_.flush();
  }

  void count_time() {
    (prompt_is_timed_ ? summary_.generation_seconds : summary_.prompt_seconds) +=
        watch_ ? watch_->lap() : 0;
    prompt_is_timed_ = true;
  }

  void end(FinishReason reason, const std::string& detail) {
    summary_.reason = reason;
    summary_.detail = detail;
    summary_.drafted_tokens = guessed.made;
    summary_.accepted_tokens = guessed.right;
    unsent_.summary = std::move(summary_);
    send();
  }

  void send() {
    channel_->post([&](Update& update) {
      update.text += unsent_.text;
      std::move(unsent_.tokens.begin(), unsent_.tokens.end(), std::back_inserter(update.tokens));
      update.summary = std::move(unsent_.summary);
      if (unsent_.progress) update.progress = std::exchange(unsent_.progress, {});
      return true;
    });
    unsent_.text.clear();
    unsent_.tokens.clear();
  }

  std::shared_ptr<const ReplyRules> rules_;
  const Request& request_;
  Limits limits_;
  std::shared_ptr<Channel> channel_;
  std::optional<TokenChooser> chooser_;
  ReplyText text_;
  std::optional<ThoughtBudget> thought_budget_;
  std::deque<Held> held_;
  /// The token that found the context full, until a shift has made room for it.
  std::optional<Token> overflow_;
  Summary summary_;
  Update unsent_;
  std::optional<Stopwatch> watch_;
  bool prompt_is_timed_ = false;
  int reported_done_ = -1;
};

/// See `Task::turn_ends`. A template ends each message with a token that would also end a reply.
std::vector<int> find_turn_ends(std::span<const Token> prompt, const Tokenizer& tokenizer,
                                int turns_since_user) {
  std::vector<int> ends;
  int later = static_cast<int>(
      std::ranges::count_if(prompt, [&](Token token) { return tokenizer.ends_reply(token); }));
  for (int i = 0; i < std::ssize(prompt); ++i) {
    if (!tokenizer.ends_reply(prompt[i])) continue;
    --later;
    if (ends.empty() || later < 2 || later == turns_since_user) ends.push_back(i + 1);
  }
  return ends;
}

}  // namespace

GenerationTasks make_generation_tasks(Request request, Fanout fanout, const Tokenizer& tokenizer,
                                      GrammarTokens& grammar_tokens, const Limits& limits,
                                      const std::function<void()>& on_update) {
  if (fanout.choices < 1)
    fail("the number of choices is {}, but should be at least 1", fanout.choices);
  std::vector<Token> own_prompt = std::exchange(request.prompt, {});
  if (fanout.prompts.empty()) fanout.prompts.push_back(std::move(own_prompt));
  for (const std::vector<Token>& prompt : fanout.prompts) limits.check(prompt, "the prompt");

  const size_t replies = fanout.prompts.size() * fanout.choices;
  const std::optional<uint64_t> seed = request.sampling.seed;
  const int turns_since_user = request.turns_since_user;
  const auto rules = std::make_shared<const ReplyRules>(std::move(request), tokenizer,
                                                        grammar_tokens, limits.vocabulary, replies);
  GenerationTasks made;
  for (const std::vector<Token>& prompt : fanout.prompts) {
    const std::vector<int> turn_ends = find_turn_ends(prompt, tokenizer, turns_since_user);
    for (int choice = 0; choice < fanout.choices; ++choice) {
      const auto& channel = made.channels.emplace_back(std::make_shared<Channel>(on_update));
      channel->held_bytes = kBytesPerReply + prompt.size() * sizeof(Token) + rules->bytes / replies;
      made.tasks.push_back(std::make_unique<GenerationTask>(
          rules, prompt, seed ? *seed + choice : Sampler::random_seed(), limits, channel));
      made.tasks.back()->turn_ends = turn_ends;
    }
  }
  return made;
}

}  // namespace suri
