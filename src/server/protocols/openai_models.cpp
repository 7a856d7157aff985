#include "server/protocols/protocols.h"
#include "server/protocols/reply.h"

namespace suri::server {
namespace {

JsonText model_entry(const ServedModel& model, const ModelPool& pool) {
  static const int64_t created = unix_seconds();
  const std::optional<ModelPool::Resident> resident = pool.resident(model);
  JsonText meta = JsonText::object({{"n_ctx", (resident ? resident->plan : model.plan).context}});
  if (resident) meta.set("n_vocab", resident->vocabulary.size());
  meta.set("n_params", model.info.parameters).set("size", model.info.file_bytes);
  meta.set("embedding", model.purpose != Purpose::text);
  JsonText inputs = JsonText::list_of("text");
  if (pool.can_see(model)) inputs.push("image");
  JsonText aliases = JsonText::list();
  for (const std::string& alias : model.aliases) aliases.push(alias);
  return JsonText::object(
      {{"id", model.name},
       {"aliases", aliases},
       {"object", "model"},
       {"created", created},
       {"owned_by", "suri"},
       {"status", JsonText::object({{"value", resident ? "loaded" : "unloaded"}})},
       {"architecture", JsonText::object({{"input_modalities", inputs}})},
       {"meta", meta}});
}

}  // namespace

std::unique_ptr<Responder> openai_models(const Inquiry& inquiry) {
  JsonText entries = JsonText::list();
  for (const ModelHandle& model : inquiry.catalog.list()) {
    entries.push(model_entry(*model, inquiry.pool));
  }
  return respond_json(JsonText::object({{"object", "list"}, {"data", entries}}));
}

std::unique_ptr<Responder> openai_model(const Inquiry& inquiry) {
  if (inquiry.wanted.empty()) return openai_models(inquiry);
  return respond_json(model_entry(*inquiry.catalog.find(inquiry.wanted), inquiry.pool));
}

}  // namespace suri::server
