#include "convert/import.h"

#include <cstring>
#include <utility>

#include "base/error.h"
#include "convert/architecture.h"
#include "convert/convert.h"
#include "convert/tokenizer_import.h"
#include "formats/bytes.h"

namespace suri {
namespace {

const Architecture& find_architecture(const Config& config) {
  const std::string model_type = config.text("model_type");
  std::string known;
  for (const auto family : {rotary_decoders(), layer_norm_models()}) {
    for (const Architecture& architecture : family) {
      if (architecture.model_type == model_type) return architecture;
      known += suri::format("{}{}", known.empty() ? "" : ", ", architecture.model_type);
    }
  }
  const auto classes = config.texts("architectures");
  const std::string saver = classes.empty() ? "" : suri::format(" ({})", abridged(classes[0]));
  config.reject("model_type", suri::format("is {}{}, which is not supported. These are: {}",
                                           abridged(model_type), saver, known));
}

/// Refuses a head for another task, such as tagging tokens.
void check_task(const Config& config, const Architecture& architecture) {
  const auto classes = config.texts("architectures");
  if (classes.empty()) return;
  for (const char* suffix :
       {"Model", "ForCausalLM", "ForConditionalGeneration", "ForMaskedLM", "ForPreTraining"}) {
    if (saved_by(config, suffix)) return;
  }
  if (architecture.name == "bert" && saved_by(config, "ForSequenceClassification")) return;
  config.reject("architectures",
                suri::format("names {}, whose task is not supported", abridged(classes[0])));
}

struct Description {
  const Architecture& architecture;
  /// Of the text model, with its defaults.
  Config config;
  SourceModel model;
};

Description describe(const std::filesystem::path& config_json) {
  const Config file = Config::read(config_json);
  const Architecture& architecture = find_architecture(file);
  check_task(file, architecture);
  // MLX names its key "quantization".
  const std::string_view quantization = file.either("quantization_config", "quantization");
  if (file.has(quantization)) {
    file.reject(quantization,
                "shows that the weights are already quantized; use the original "
                "checkpoint, in F32, F16 or BF16, or a GGUF file of it");
  }
  const Config text = file.has("text_config") ? file.object("text_config") : file;
  Description description{architecture, text.with_defaults(architecture.defaults)};
  description.config.expect(architecture.fixed);
  architecture.describe(description.config, ModelKeys(description.model, architecture.name));
  return description;
}

/// The folder's name, or the repository's for a snapshot in the Hugging Face cache.
std::string model_name(const std::filesystem::path& folder) {
  std::error_code unreadable;
  const auto path = std::filesystem::canonical(folder, unreadable);
  const std::string repository = path.parent_path().parent_path().filename().string();
  if (!repository.starts_with("models--")) return path.filename().string();
  return repository.substr(repository.rfind("--") + 2);
}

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

/// Follows the modules that sentence-transformers runs after the model.
void import_pooling(const std::filesystem::path& folder, const ModelKeys& keys) {
  std::error_code unreadable;
  if (!exists(folder / "modules.json", unreadable)) return;
  for (const Config& module : Config::read_list(folder / "modules.json")) {
    const std::string type = module.text("type");
    if (type.ends_with(".Transformer") || type.ends_with(".Normalize")) continue;
    if (!type.ends_with(".Pooling")) {
      module.reject("type", suri::format("{} is a module that is not supported", abridged(type)));
    }
    const std::string path = module.text("path");
    if (path == ".." || path.find('/') != std::string::npos) {
      module.reject("path", "should name a folder beside this file");
    }
    const PoolingType pooling = pooling_type(Config::read(folder / path / "config.json"));
    keys.count("pooling_type", static_cast<int>(pooling));
  }
}

bool same_values(const Tensor& a, const Tensor& b) {
  return a.type == b.type && a.shape == b.shape &&
         std::memcmp(a.data.data(), b.data.data(), a.data.size()) == 0;
}

}  // namespace

bool saved_by(const Config& config, std::string_view class_suffix) {
  const auto classes = config.texts("architectures");
  return !classes.empty() && classes[0].ends_with(class_suffix);
}

void take_output(const Config& config, const Tensor& embedding, Checkpoint& checkpoint) {
  const bool is_needed = !config.flag("tie_word_embeddings") &&
                         (saved_by(config, "ForCausalLM") || saved_by(config, "LMHeadModel"));
  if (!is_needed && !checkpoint.has("lm_head.weight")) return;
  const Tensor output = checkpoint.take("lm_head.weight", embedding.shape);
  if (!same_values(output, embedding)) checkpoint.add("output.weight", output);
}

void check_convertible(const std::filesystem::path& config_json) { describe(config_json); }

SourceModel import_folder(const std::filesystem::path& folder) {
  auto [architecture, config, model] = describe(folder / "config.json");
  model.metadata.set_text("general.type", "model");
  model.metadata.set_text("general.name", model_name(folder));
  import_pooling(folder, ModelKeys(model, architecture.name));

  Checkpoint checkpoint(folder, model);
  architecture.take_weights(config, checkpoint);
  checkpoint.finish();

  import_tokenizer(folder, model.find("token_embd.weight")->rows(), model.metadata);
  return std::move(model);
}

}  // namespace suri
