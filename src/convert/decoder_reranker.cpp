#include "convert/decoder_reranker.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "formats/own_keys.h"
#include "text/chat_template.h"
#include "text/tokenizer/keys.h"

namespace suri {
namespace {

/// The default prompt, which is the model's instruction. It leaves the keys, lest it be used twice.
std::string take_instruction(Metadata& metadata) {
  std::string instruction;
  if (const auto name = metadata.text(own_key::kDefaultPromptName)) {
    const std::vector<std::string_view> names = metadata.texts(own_key::kPromptNames).value();
    instruction = metadata.texts(own_key::kPrompts)
                      .value()
                      .at(std::ranges::find(names, *name) - names.begin());
  }
  metadata.erase(own_key::kDefaultPromptName);
  return instruction;
}

std::string spelling_of(const Metadata& metadata, std::string_view id_key) {
  const auto id = metadata.integer(id_key);
  return id ? std::string(metadata.texts(tokenizer::key::kTokens).value().at(*id)) : "";
}

/// Renders the chat template with llama.cpp's two placeholders for texts.
std::string rerank_template(const Config& module, const Config& transformer, Metadata& metadata) {
  const auto source = metadata.text("tokenizer.chat_template");
  if (!source) module.reject("true_token_id", "calls for a chat template, and there is none");
  auto messages = nlohmann::ordered_json::array();
  if (const std::string instruction = take_instruction(metadata); !instruction.empty()) {
    messages.push_back({{"role", "system"}, {"content", instruction}});
  }
  // The spaces show whether the template leaves a text as it is.
  constexpr std::string_view kRoles[] = {"query", "document"};
  const auto stand_in = [](std::string_view role) { return suri::format(" {{{}}} ", role); };
  for (const std::string_view role : kRoles) {
    messages.push_back({{"role", role}, {"content", stand_in(role)}});
  }
  const Config options = transformer.object("processing_kwargs").object("chat_template");
  nlohmann::ordered_json variables = {{"messages", messages}, {"add_generation_prompt", false}};
  for (const std::string& option : options.keys()) variables[option] = options.flag(option);
  std::string text = ChatTemplate(*source, spelling_of(metadata, tokenizer::key::kBos),
                                  spelling_of(metadata, tokenizer::key::kEos))
                         .render(variables)
                         .text;
  for (const std::string_view role : kRoles) {
    const std::string padded = stand_in(role);
    const size_t at = text.find(padded);
    if (at == std::string::npos || at != text.rfind(padded)) {
      module.reject(
          "true_token_id",
          suri::format("calls for a chat template that writes the {} once, unchanged", role));
    }
    text.replace(at, padded.size(), padded, 1, padded.size() - 2);
  }
  return text;
}

}  // namespace

void import_decoder_reranker(const Config& module, const Config& transformer,
                             const ModelKeys& keys) {
  // Other architectures may scale or cap their logits, which a classifier would not.
  const std::string_view architecture = keys.architecture();
  if (architecture != "qwen3" && architecture != "qwen2" && architecture != "llama") {
    module.reject("true_token_id",
                  suri::format("makes a reranker, which {} cannot be", architecture));
  }
  transformer.object("modality_config").object("message").expect(R"({"format": "flat"})");
  SourceModel& model = keys.model();
  const std::string text = rerank_template(module, transformer, model.metadata);
  model.metadata.set_text("tokenizer.chat_template.rerank", text);
  keys.count("pooling_type", static_cast<int>(PoolingType::rank));

  const SourceWeight* output = model.find("output.weight");
  if (output == nullptr) output = model.find("token_embd.weight");
  if (output == nullptr) return;  // only the settings are being checked
  SourceWeight classifier{"cls.output.weight"};
  std::vector<std::string> labels;
  for (const auto& [key, label] : {std::pair("true_token_id", "yes"), {"false_token_id", "no"}}) {
    if (!labels.empty() && !module.has(key)) break;
    const int64_t id = module.count(key, 0);
    if (id >= output->rows()) module.reject(key, "is beyond the vocabulary");
    classifier.pieces.push_back(slice_rows(output->pieces.front(), id, 1));
    labels.emplace_back(label);
  }
  classifier.shape = {std::ssize(labels), output->shape.back()};
  model.metadata.set_texts(keys.full("classifier.output_labels"), labels);
  std::erase_if(model.weights, [](const auto& weight) { return weight.name == "output.weight"; });
  model.weights.push_back(std::move(classifier));
}

}  // namespace suri
