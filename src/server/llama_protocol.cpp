// The routes that run no model. The others are in llama_completion.cpp.
#include "server/llama_protocol.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "server/json.h"
#include "server/request_fields.h"

namespace suri::server::llama {
namespace {

class TokenListResponder final : public Responder {
 public:
  TokenListResponder(const Vocabulary& vocabulary, std::vector<Token> tokens, bool with_pieces)
      : vocabulary_(vocabulary), tokens_(std::move(tokens)), with_pieces_(with_pieces) {}

  std::optional<ResponsePart> poll() override {
    ResponsePart part{.data = next_ == 0 ? R"({"tokens":[)" : ""};
    for (const size_t end = std::min(next_ + kEntriesPerPart, tokens_.size()); next_ < end;
         ++next_) {
      if (next_ > 0) part.data += ',';
      part.data += describe(tokens_[next_]);
    }
    part.last = next_ == tokens_.size();
    if (part.last) part.data += "]}";
    return part;
  }

 private:
  std::string describe(Token token) const {
    if (!with_pieces_) return std::to_string(token);
    const std::string piece = vocabulary_.piece(token);
    const Json shown =
        is_utf8(piece) ? Json(piece) : Json(std::vector<uint8_t>(piece.begin(), piece.end()));
    return dump({{"id", token}, {"piece", shown}});
  }

  const Vocabulary& vocabulary_;
  std::vector<Token> tokens_;
  bool with_pieces_;
  size_t next_ = 0;
};

}  // namespace

std::unique_ptr<Responder> tokenize(const Call& call) {
  const Json body = parse_body(call.request.body);
  const Vocabulary& vocabulary = call.model.vocabulary();
  TokenizeOptions options{.add_special = false, .parse_special = true};
  bool with_pieces = false;
  read_field(body, "add_special", options.add_special);
  read_field(body, "parse_special", options.parse_special);
  read_field(body, "with_pieces", with_pieces);
  std::vector<Token> tokens;
  if (const Json* content = find_field(body, "content")) {
    tokens = read_tokens(*content, "content", vocabulary, options);
  }
  return std::make_unique<TokenListResponder>(vocabulary, std::move(tokens), with_pieces);
}

std::unique_ptr<Responder> detokenize(const Call& call) {
  const Json body = parse_body(call.request.body);
  const Vocabulary& vocabulary = call.model.vocabulary();
  std::string content;
  if (const Json* tokens = find_field(body, "tokens")) {
    if (!tokens->is_array()) reject_field("tokens", "a list of token ids");
    content = vocabulary.detokenize(read_tokens(*tokens, "tokens", vocabulary, {}));
  }
  return respond({.data = dump({{"content", std::move(content)}})});
}

std::unique_ptr<Responder> health(const Call& /*call*/) {
  return respond({.data = R"({"status":"ok"})"});
}

std::unique_ptr<Responder> props(const Call& call) {
  const Vocabulary& vocabulary = call.model.vocabulary();
  const auto spell = [&](std::optional<Token> token) {
    return token ? vocabulary.detokenize({&*token, 1}) : "";
  };
  const int context = call.model.memory().context;
  Json fields;
  fields["default_generation_settings"] = {{"params", generation_settings(call.defaults)},
                                           {"n_ctx", context}};
  fields["n_ctx"] = context;
  fields["total_slots"] = call.model.memory().parallel;
  fields["model_alias"] = call.model_name;
  fields["model_path"] = call.model.info().path.string();
  fields["modalities"] = {{"vision", false}, {"audio", false}};
  fields["endpoint_slots"] = true;
  fields["endpoint_metrics"] = true;
  fields["chat_template"] = vocabulary.chat_template();
  fields["bos_token"] = spell(vocabulary.bos());
  fields["eos_token"] = spell(vocabulary.eos());
  fields["build_info"] = "suri " + std::string(version());
  return respond({.data = dump(fields)});
}

std::unique_ptr<Responder> slots(const Call& call) {
  const MemoryPlan& memory = call.model.memory();
  const int running = call.model.activity().running;
  Json list = Json::array();
  for (int id = 0; id < memory.parallel; ++id) {
    list.push_back({{"id", id},
                    {"n_ctx", memory.context},
                    {"speculative", false},
                    {"is_processing", id < running}});
  }
  return respond({.data = dump(list)});
}

std::unique_ptr<Responder> metrics(const Call& call) {
  return respond({.data = call.metrics.report(call.model),
                  .content_type = "text/plain; version=0.0.4; charset=utf-8"});
}

}  // namespace suri::server::llama
