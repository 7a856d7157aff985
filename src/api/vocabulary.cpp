#include "api/vocabulary.h"

#include <nlohmann/json.hpp>

#include "api/source.h"

namespace suri {

Vocabulary::State::State(const Gguf& file)
    : tokenizer(naming(file, [&] { return Tokenizer(file.metadata); })),
      template_source(naming(file, [&] { return file.metadata.text("tokenizer.chat_template"); })) {
}

const ChatTemplate& Vocabulary::State::chat_template() const {
  const auto text_of = [&](std::optional<Token> token) {
    return std::string(token ? tokenizer.piece(*token, true) : "");
  };
  const std::lock_guard lock(mutex_);
  if (!chat_template_) {
    chat_template_.emplace(template_source ? *template_source : ChatTemplate::chatml(),
                           text_of(tokenizer.bos()), text_of(tokenizer.eos()));
  }
  return *chat_template_;
}

Vocabulary::Vocabulary(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Vocabulary Vocabulary::load(const std::string& source, const LoadOptions& options) {
  return Vocabulary(std::make_shared<State>(open_model(source, options)));
}

int Vocabulary::size() const { return state_->tokenizer.size(); }

std::optional<Token> Vocabulary::bos() const { return state_->tokenizer.bos(); }

std::vector<Token> Vocabulary::tokenize(std::string_view text, TokenizeOptions options) const {
  return state_->tokenizer.encode(text, options);
}

std::string Vocabulary::detokenize(std::span<const Token> tokens, bool render_special) const {
  return state_->tokenizer.decode(tokens, render_special);
}

std::string Vocabulary::piece(Token token) const {
  return std::string(state_->tokenizer.piece(token, true));
}

bool Vocabulary::has_chat_template() const { return state_->template_source.has_value(); }

std::vector<Token> Vocabulary::chat_prompt(std::span<const Message> messages) const {
  nlohmann::ordered_json variables = {{"messages", nlohmann::ordered_json::array()},
                                      {"add_generation_prompt", true}};
  for (const Message& message : messages) {
    variables["messages"].push_back({{"role", message.role}, {"content", message.content}});
  }
  const MarkedText prompt = state_->chat_template().render(variables);
  // As in transformers, a model's own template writes whatever special tokens it wants.
  return state_->tokenizer.encode(
      prompt.text, {.add_special = !has_chat_template(), .parse_special = true}, prompt.from_user);
}

}  // namespace suri
