// The routes that describe models. None of them loads one.

#include <algorithm>
#include <array>

#include "base/decimal.h"
#include "base/format.h"
#include "base/os/path.h"
#include "server/protocols/ollama.h"
#include "server/protocols/reply.h"

namespace suri::server::ollama {
namespace {

/// "135M", "8.0B".
std::string parameter_size(uint64_t count) {
  const double millions = static_cast<double>(count) / 1e6;
  return millions < 999.5 ? format("{:.3g}M", millions) : format("{:.1f}B", millions / 1000);
}

JsonText model_details(const ModelInfo& info) {
  return JsonText::object(
      {{"parent_model", ""},
       {"format", "gguf"},
       {"family", info.architecture},
       {"families", JsonText::list_of(info.architecture)},
       {"parameter_size", parameter_size(info.parameters)},
       {"quantization_level", info.weight_types.empty() ? "" : info.weight_types.front().first}});
}

/// Clients use it to tell models apart. Hashing the weights would take minutes.
std::string identity_digest(const ServedModel& model) {
  return hex_digest(
      format("{}\n{}\n{}", os::to_text(model.path), model.info.file_bytes, model.modified));
}

JsonText listing(const ServedModel& model, uint64_t size) {
  return JsonText::object({{"name", tagged(model.name)},
                           {"model", tagged(model.name)},
                           {"size", size},
                           {"digest", identity_digest(model)},
                           {"details", model_details(model.info)}});
}

template <class Number>
std::optional<Number> whole_text_as(const std::string& text) {
  Number number{};
  const auto read = from_decimal(text.data(), text.data() + text.size(), number);
  if (read.ec != std::errc() || *read.ptr != '\0') return std::nullopt;
  return number;
}

/// `ModelInfo` has every value as text. As in Ollama, a list is null.
JsonText metadata_value(const std::string& key, const std::string& text) {
  if (text.starts_with('[')) return nullptr;
  // The other general keys are names, which may look like numbers.
  const bool is_name = key.starts_with("general.") && key != "general.file_type" &&
                       key != "general.quantization_version" && key != "general.alignment";
  if (is_name) return text;
  if (text == "true" || text == "false") return text == "true";
  if (const auto whole = whole_text_as<int64_t>(text)) return *whole;
  if (const auto real = whole_text_as<float>(text)) return *real;
  return text;
}

JsonText model_metadata(const ModelInfo& info) {
  constexpr std::string_view kCountKey = "general.parameter_count";
  JsonText keys = JsonText::object({{kCountKey, info.parameters}});
  for (const auto& [key, text] : info.metadata) {
    if (key == kCountKey || key.starts_with("tokenizer.chat_template")) continue;
    keys.set(key, metadata_value(key, text));
  }
  return keys;
}

JsonText capabilities(const ServedModel& model, Abilities abilities, const ModelPool& pool) {
  if (model.purpose != Purpose::text) return JsonText::list_of("embedding");
  // A template with no tools of its own is told of them in the system message.
  JsonText list = JsonText::list_of("completion").push("tools");
  if (abilities.fills_in_the_middle) list.push("insert");
  if (pool.can_see(model)) list.push("vision");
  if (abilities.thinks) list.push("thinking");
  return list;
}

}  // namespace

std::unique_ptr<Responder> version(const Inquiry& /*inquiry*/) {
  // Clients turn their features on by it.
  return respond_json(JsonText::object({{"version", "0.13.4"}}));
}

std::unique_ptr<Responder> tags(const Inquiry& inquiry) {
  JsonText models = JsonText::list();
  for (const ModelHandle& model : inquiry.catalog.list()) {
    JsonText entry = listing(*model, model->info.file_bytes);
    if (const std::optional<Abilities>& abilities = model->abilities) {
      entry.set("capabilities", capabilities(*model, *abilities, inquiry.pool));
    }
    models.push(entry.set("modified_at", timestamp(static_cast<double>(model->modified))));
  }
  return respond_json(JsonText::object({{"models", models}}));
}

std::unique_ptr<Responder> loaded(const Inquiry& inquiry) {
  constexpr ModelPool::Seconds kForEver{100 * 365.25 * 24 * 3600};
  JsonText models = JsonText::list();
  for (const ModelPool::Resident& resident : inquiry.pool.residents()) {
    const MemoryPlan& plan = resident.plan;
    JsonText entry =
        listing(*resident.served, plan.weight_bytes + plan.workspace_bytes + plan.cache_bytes);
    entry.set("size_vram", gpu_bytes(plan)).set("context_length", plan.context);
    models.push(
        entry.set("expires_at", timestamp_in(resident.time_left.value_or(kForEver).count())));
  }
  return respond_json(JsonText::object({{"models", models}}));
}

std::unique_ptr<Responder> show(const Inquiry& inquiry) {
  const ModelHandle model = inquiry.catalog.find(inquiry.wanted);
  const std::optional<ModelPool::Resident> resident = inquiry.pool.resident(*model);
  const Vocabulary vocabulary =
      resident ? resident->vocabulary : Vocabulary::load(model->source(), model->options);
  const Abilities abilities = Abilities::of(vocabulary);
  // Continue sends a suffix only to a model whose template has this word in it.
  const std::string source =
      format("{}{}", vocabulary.chat_template(),
             abilities.fills_in_the_middle ? "{#- It also takes a .Suffix #}" : "");
  std::string parameters = format("num_ctx {}", (resident ? resident->plan : model->plan).context);
  const Request defaults = inquiry.defaults(model->info);
  for (const std::string& stop : defaults.stop) parameters += "\nstop " + json_string(stop);
  return respond_json(
      JsonText::object({{"modelfile", format("FROM {}\n", os::to_text(model->path))},
                        {"parameters", parameters},
                        {"template", source},
                        {"license", model->metadata("general.license")},
                        {"details", model_details(model->info)},
                        {"model_info", model_metadata(model->info)},
                        {"capabilities", capabilities(*model, abilities, inquiry.pool)},
                        {"modified_at", timestamp(static_cast<double>(model->modified))}}));
}

}  // namespace suri::server::ollama
