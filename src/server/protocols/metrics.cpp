#include "server/protocols/metrics.h"

#include <algorithm>

#include "base/format.h"

namespace suri::server {

void Metrics::record(const Summary& summary, const std::string& client) {
  const std::lock_guard lock(mutex_);
  Totals& own = totals_[client];
  own.last = summary;
  own.last_finished = Clock::now();
  ++own.generations;
  own.computed_prompt_tokens += summary.prompt_tokens - summary.cached_tokens;
  own.cached_prompt_tokens += summary.cached_tokens;
  own.generated_tokens += summary.generated_tokens;
  own.timed_tokens += std::max(summary.generated_tokens - 1, 0);
  own.prompt_seconds += summary.prompt_seconds;
  own.generation_seconds += summary.generation_seconds;
  own.longest_sequence =
      std::max(own.longest_sequence, summary.prompt_tokens + summary.generated_tokens);
}

Metrics::Totals Metrics::totals_of(const std::string& client) const {
  const std::lock_guard lock(mutex_);
  const auto found = totals_.find(client);
  return found != totals_.end() ? found->second : Totals{.last_finished = started_};
}

Metrics::Latest Metrics::latest(const std::string& client) const {
  using Seconds = std::chrono::duration<float>;
  const Totals own = totals_of(client);
  const auto now = Clock::now();
  return {own.generations, own.last, Seconds(now - own.last_finished).count(),
          Seconds(now - started_).count()};
}

std::string Metrics::report(const std::string& client, const Activity& now, bool shared) const {
  std::string text;
  const auto add = [&text](const std::string& name, const char* help, double value) {
    text += "# HELP " + name + " " + help + "\n";
    text += "# TYPE " + name + (name.ends_with("_total") ? " counter\n" : " gauge\n");
    text += format("{} {:.15g}\n", name, value);
  };
  const auto rate = [](double tokens, double seconds) {
    return seconds > 0 ? tokens / seconds : 0;
  };

  const Totals own = totals_of(client);
  add("llamacpp:prompt_tokens_total", "Prompt tokens computed.", own.computed_prompt_tokens);
  add("llamacpp:prompt_seconds_total", "Time spent on prompts.", own.prompt_seconds);
  add("llamacpp:tokens_predicted_total", "Tokens generated.", own.generated_tokens);
  add("llamacpp:tokens_predicted_seconds_total", "Time spent generating.", own.generation_seconds);
  add("llamacpp:n_decode_total", "Steps of the model.", shared ? own.generated_tokens : now.steps);
  add("llamacpp:n_tokens_max", "The longest prompt and reply so far.", own.longest_sequence);
  add("llamacpp:prompt_tokens_seconds", "Mean prompt tokens a second, for one request.",
      rate(own.computed_prompt_tokens, own.prompt_seconds));
  add("llamacpp:predicted_tokens_seconds", "Mean generated tokens a second, for one request.",
      rate(own.timed_tokens, own.generation_seconds));
  add("llamacpp:requests_processing", "Sequences that are running.", now.running);
  add("llamacpp:requests_deferred", "Sequences that are waiting or paused.", now.waiting);
  add("suri_generations_total", "Generations that finished.", own.generations);
  add("suri_cached_prompt_tokens_total", "Prompt tokens found cached.", own.cached_prompt_tokens);
  add("suri_computed_tokens_total", "Tokens of any kind that were computed.",
      shared ? own.computed_prompt_tokens + own.timed_tokens : now.computed_tokens);
  if (!shared || now.running + now.waiting == 0) {
    add("suri_pages_in_use", "KV pages that running sequences hold.", now.pages_in_use);
  }
  add("suri_pauses_total", "Times that a sequence gave up its pages for a while.", now.pauses);
  return text;
}

}  // namespace suri::server
