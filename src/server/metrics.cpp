#include "server/metrics.h"

#include <algorithm>
#include <cstdio>

namespace suri::server {

void Metrics::record(const Summary& summary, const std::string& /*client*/) {
  const std::lock_guard lock(mutex_);
  last_ = summary;
  last_finished_ = std::chrono::steady_clock::now();
  ++generations_;
  computed_prompt_tokens_ += summary.prompt_tokens - summary.cached_tokens;
  cached_prompt_tokens_ += summary.cached_tokens;
  generated_tokens_ += summary.generated_tokens;
  timed_tokens_ += std::max(summary.generated_tokens - 1, 0);
  prompt_seconds_ += summary.prompt_seconds;
  generation_seconds_ += summary.generation_seconds;
  longest_sequence_ = std::max(longest_sequence_, summary.prompt_tokens + summary.generated_tokens);
}

Metrics::Latest Metrics::latest() const {
  using Seconds = std::chrono::duration<float>;
  const std::lock_guard lock(mutex_);
  const auto now = std::chrono::steady_clock::now();
  return {generations_, last_, Seconds(now - last_finished_).count(),
          Seconds(now - started_).count()};
}

std::string Metrics::report(const Activity& now) const {
  std::string text;
  const auto add = [&text](const std::string& name, const char* help, double value) {
    char number[32];
    std::snprintf(number, sizeof number, "%.15g", value);
    text += "# HELP " + name + " " + help + "\n";
    text += "# TYPE " + name + (name.ends_with("_total") ? " counter\n" : " gauge\n");
    text += name + " " + number + "\n";
  };
  const auto rate = [](double tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
  };

  const std::lock_guard lock(mutex_);
  add("llamacpp:prompt_tokens_total", "Prompt tokens computed.", computed_prompt_tokens_);
  add("llamacpp:prompt_seconds_total", "Time spent on prompts.", prompt_seconds_);
  add("llamacpp:tokens_predicted_total", "Tokens generated.", generated_tokens_);
  add("llamacpp:tokens_predicted_seconds_total", "Time spent generating.", generation_seconds_);
  add("llamacpp:n_decode_total", "Steps of the model.", now.steps);
  add("llamacpp:n_tokens_max", "The longest prompt and reply so far.", longest_sequence_);
  add("llamacpp:prompt_tokens_seconds", "Mean prompt tokens a second, for one request.",
      rate(computed_prompt_tokens_, prompt_seconds_));
  add("llamacpp:predicted_tokens_seconds", "Mean generated tokens a second, for one request.",
      rate(timed_tokens_, generation_seconds_));
  add("llamacpp:requests_processing", "Sequences that are running.", now.running);
  add("llamacpp:requests_deferred", "Sequences that are waiting or paused.", now.waiting);
  add("suri_generations_total", "Generations that finished.", generations_);
  add("suri_cached_prompt_tokens_total", "Prompt tokens found cached.", cached_prompt_tokens_);
  add("suri_computed_tokens_total", "Tokens of any kind that were computed.", now.computed_tokens);
  add("suri_pages_in_use", "KV pages that running sequences hold.", now.pages_in_use);
  add("suri_pauses_total", "Times that a sequence gave up its pages for a while.", now.pauses);
  return text;
}

}  // namespace suri::server
