#include "convert/generation_config.h"

#include <limits>
#include <vector>

#include "base/format.h"
#include "convert/config.h"
#include "text/tokenizer/keys.h"

namespace suri {
namespace {

/// The settings that GGUF has no key for, each with the value that turns it off. A reply's length
/// is not among them, because each request states its own.
constexpr std::string_view kUnusedGenerationSettings = R"({
    "num_beams": 1, "num_beam_groups": 1, "penalty_alpha": 0, "dola_layers": null,
    "typical_p": 1, "top_h": null, "epsilon_cutoff": 0, "eta_cutoff": 0, "guidance_scale": 1,
    "no_repeat_ngram_size": 0, "encoder_no_repeat_ngram_size": 0, "encoder_repetition_penalty": 1,
    "presence_penalty": 0, "frequency_penalty": 0, "exponential_decay_length_penalty": null,
    "min_length": 0, "min_new_tokens": 0, "stop_strings": [], "begin_suppress_tokens": [],
    "sequence_bias": [], "force_words_ids": [], "constraints": [], "forced_bos_token_id": null,
    "token_healing": false, "watermarking_config": null})";

std::string sampling_key(std::string_view name) { return format("general.sampling.{}", name); }

void import_sampling(const Config& settings, Metadata& metadata) {
  const auto carry = [&](std::string_view setting, std::string_view name, double most) {
    if (!settings.has(setting)) return;
    metadata.set_float32(sampling_key(name), static_cast<float>(settings.number(setting, 0, most)));
  };
  carry("temperature", "temp", std::numeric_limits<float>::max());
  carry("top_p", "top_p", 1);
  carry("min_p", "min_p", 1);
  if (settings.has("top_k")) {  // transformers turns it off with 0, and vLLM with -1
    metadata.set_uint32(sampling_key("top_k"), std::max<int64_t>(settings.count("top_k", -1), 0));
  }
  if (settings.has("do_sample") && !settings.flag("do_sample")) {
    metadata.set_float32(sampling_key("temp"), 0);
  }
  if (!settings.has("repetition_penalty")) return;
  const auto penalty = static_cast<float>(settings.positive("repetition_penalty"));
  metadata.set_float32(sampling_key("penalty_repeat"), penalty);
  // transformers' penalty sees every earlier token.
  if (penalty != 1) metadata.apply_override(sampling_key("penalty_last_n") + "=int:-1");
}

void import_suppressed_tokens(const Config& settings, int64_t vocabulary_rows, Metadata& metadata) {
  std::vector<int32_t> tokens = settings.ids("suppress_tokens");
  for (const std::vector<int32_t>& word : settings.id_lists("bad_words_ids")) {
    if (word.size() != 1) {
      settings.reject("bad_words_ids", "has a word that is not one token, which is not supported");
    }
    tokens.push_back(word.front());
  }
  // A token that the model lacks is never written anyway.
  std::erase_if(tokens, [&](int32_t token) { return token >= vocabulary_rows; });
  if (!tokens.empty()) metadata.set_int32s(tokenizer::key::kSuppressed, tokens);
}

}  // namespace

void import_generation_config(const std::filesystem::path& folder, int64_t vocabulary_rows,
                              Metadata& metadata) {
  // Before these settings had a file of their own they were in config.json.
  const Config settings = Config::read_first(folder, {"generation_config.json", "config.json"});
  settings.expect(kUnusedGenerationSettings);
  import_sampling(settings, metadata);
  import_suppressed_tokens(settings, vocabulary_rows, metadata);
}

}  // namespace suri
