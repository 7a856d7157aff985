#include "convert/sentence_transformers.h"

#include "base/format.h"
#include "formats/bytes.h"
#include "formats/own_keys.h"
#include "text/tokenizer/keys.h"

namespace suri {
namespace {

PoolingType pooling_type(const Config& pooling) {
  // Newer versions of sentence-transformers name the modes; older ones have a flag for each.
  std::vector<std::string> modes = pooling.texts("pooling_mode");
  for (const char* mode : {"cls_token", "mean_tokens", "lasttoken", "max_tokens",
                           "mean_sqrt_len_tokens", "weightedmean_tokens"}) {
    if (pooling.has("pooling_mode")) break;
    if (pooling.flag(suri::format("pooling_mode_{}", mode))) modes.emplace_back(mode);
  }
  const std::string mode = modes.size() == 1 ? modes[0] : "";
  if (mode == "mean" || mode == "mean_tokens") return PoolingType::mean;
  if (mode == "cls" || mode == "cls_token") return PoolingType::first;
  if (mode == "lasttoken") return PoolingType::last;
  pooling.reject("pooling_mode", "must be just one of mean, cls and lasttoken");
}

/// Follows the modules that run after the model.
void import_modules(const std::filesystem::path& folder, const ModelKeys& keys) {
  for (const Config& module : Config::read_list(folder / "modules.json")) {
    const std::string type = module.text("type");
    // A module of the same name in another package is the publisher's own code.
    const auto is = [&](std::string_view name) {
      return type.starts_with("sentence_transformers.") && type.ends_with(name);
    };
    if (is(".Transformer") || is(".Normalize")) continue;
    if (!is(".Pooling")) {
      module.reject("type", suri::format("{} is a module that is not supported", abridged(type)));
    }
    const std::string path = module.text("path");
    if (path == ".." || path.find('/') != std::string::npos) {
      module.reject("path", "should name a folder beside this file");
    }
    const Config pooling = Config::read(folder / path / "config.json");
    keys.count("pooling_type", static_cast<int>(pooling_type(pooling)));
    if (pooling.has("include_prompt") && !pooling.flag("include_prompt")) {
      keys.model().metadata.set_flag(own_key::kPoolsPrompt, false);
    }
  }
}

void import_prompts(const Config& settings, Metadata& metadata) {
  const Config by_name = settings.object("prompts");
  const std::vector<std::string> names = by_name.keys();
  std::vector<std::string> prompts;
  prompts.reserve(names.size());
  for (const std::string& name : names) prompts.push_back(by_name.text(name));
  if (!names.empty()) {
    metadata.set_texts(own_key::kPromptNames, names);
    metadata.set_texts(own_key::kPrompts, prompts);
  }
  if (!settings.has("default_prompt_name")) return;
  const std::string name = settings.text("default_prompt_name");
  if (!by_name.has(name)) settings.reject("default_prompt_name", "is not among the prompts");
  metadata.set_text(own_key::kDefaultPromptName, name);
}

/// The settings of the module that holds the model. Those that no key can hold must be absent.
Config transformer_settings(const std::filesystem::path& folder) {
  Config settings =
      Config::read_first(folder, {"sentence_bert_config.json", "sentence_roberta_config.json",
                                  "sentence_xlm-roberta_config.json"});
  settings.expect(R"({
      "model_args": {}, "model_kwargs": {}, "config_args": {}, "config_kwargs": {},
      "tokenizer_args": {}, "processor_kwargs": {}, "processing_kwargs": {},
      "tokenizer_name_or_path": null, "query_length": null, "document_length": null,
      "query_expansion": null})");
  if (settings.object("modality_config").has("message")) {
    settings.reject("modality_config", "puts inputs in a chat template, which is not supported");
  }
  return settings;
}

}  // namespace

void import_sentence_transformers(const std::filesystem::path& folder, const ModelKeys& keys) {
  Metadata& metadata = keys.model().metadata;
  std::error_code unreadable;
  if (exists(folder / "modules.json", unreadable)) import_modules(folder, keys);

  const Config model = Config::read_first(folder, {"config_sentence_transformers.json"});
  model.expect(R"({"truncate_dim": null})");
  import_prompts(model, metadata);

  const Config transformer = transformer_settings(folder);
  if (transformer.flag("do_lower_case")) metadata.set_flag(tokenizer::key::kLowercase, true);

  // Newer versions leave the length to the tokenizer, whose "no limit" is a huge number.
  const auto context = static_cast<double>(*metadata.integer(keys.full("context_length")));
  double length = context;
  if (transformer.has("max_seq_length")) {
    length = static_cast<double>(transformer.count("max_seq_length"));
  } else if (metadata.contains(keys.full("pooling_type"))) {
    length = Config::read_first(folder, {"tokenizer_config.json"})
                 .positive_or("model_max_length", context);
  }
  if (length < context)
    metadata.set_uint32(own_key::kDefaultContext, static_cast<uint32_t>(length));
}

}  // namespace suri
