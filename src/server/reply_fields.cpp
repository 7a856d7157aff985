#include "server/reply_fields.h"

#include <algorithm>
#include <limits>

namespace suri::server {
namespace {

JsonText logprob_entry(const Vocabulary& vocabulary, TokenLogprob scored, bool with_id) {
  const std::string piece = vocabulary.piece(scored.token);
  JsonText bytes = JsonText::list();
  for (const char byte : piece) bytes.push(static_cast<unsigned char>(byte));
  JsonText entry = JsonText::object();
  if (with_id) entry.set("id", scored.token);
  entry.set("token", piece).set("bytes", bytes).set("logprob", logprob_number(scored.logprob));
  return entry;
}

}  // namespace

JsonText timings_text(const Summary& summary) {
  JsonText timings = JsonText::object({{"cache_n", summary.cached_tokens}});
  const auto add = [&](const std::string& phase, int tokens, int steps, double seconds) {
    const bool timed = steps > 0 && seconds > 0;
    const auto ms = static_cast<float>(1000 * seconds);
    timings.set(phase + "_n", tokens).set(phase + "_ms", ms);
    timings.set(phase + "_per_token_ms", timed ? ms / steps : 0.0F);
    timings.set(phase + "_per_second", timed ? 1000 / ms * steps : 0.0F);
  };
  const int computed = summary.prompt_tokens - summary.cached_tokens;
  add("prompt", computed, computed, summary.prompt_seconds);
  add("predicted", summary.generated_tokens, summary.generated_tokens - 1,
      summary.generation_seconds);
  if (summary.drafted_tokens > 0) {
    timings.set("draft_n", summary.drafted_tokens).set("draft_n_accepted", summary.accepted_tokens);
  }
  return timings;
}

JsonText logprob_number(float logprob) {
  return std::max(logprob, std::numeric_limits<float>::lowest());
}

JsonText logprob_list(const Vocabulary& vocabulary, std::span<const GeneratedToken> steps,
                      bool with_ids) {
  return JsonText::lazy_list(steps.size(), [&vocabulary, steps, with_ids](size_t i) -> JsonText {
    const GeneratedToken& step = steps[i];
    const JsonText top =
        JsonText::lazy_list(step.top.size(), [&vocabulary, &step, with_ids](size_t rank) {
          return logprob_entry(vocabulary, step.top[rank], with_ids);
        });
    return logprob_entry(vocabulary, {step.token, step.logprob}, with_ids).set("top_logprobs", top);
  });
}

}  // namespace suri::server
