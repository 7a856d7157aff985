#include "suri/chat.h"

#include <utility>

#include "api/vocabulary.h"
#include "sampling/grammar/schema.h"
#include "text/chat/prompt.h"
#include "text/chat/reply_grammar.h"
#include "text/chat/reply_reader.h"

namespace suri {
namespace {

void constrain(const ChatRequest& conversation, const chat::ReplySyntax& syntax, Request& request) {
  const bool is_only_content = !syntax.tools && (syntax.start == chat::Start::at_answer ||
                                                 syntax.start == chat::Start::in_answer);
  request.grammar_triggers.clear();
  if (is_only_content) {
    request.grammar = conversation.grammar;
    request.json_schema = conversation.json_schema;
  } else {
    grammar::Budget budget;
    const auto rules = [&](std::string_view schema, std::string_view name) {
      return schema_rules(schema, name, budget);
    };
    request.grammar = chat::reply_grammar(conversation, syntax, {rules, gbnf_literal});
    request.json_schema.clear();
  }
}

/// A model whose file asks for BOS gets exactly one, whether or not its template writes it. No
/// closing token is added, since the reply follows.
std::vector<Token> prompt_tokens(const MarkedText& prompt, const Tokenizer& tokenizer) {
  std::vector<Token> tokens =
      tokenizer.encode(prompt.text, {.add_special = true, .parse_special = true}, prompt.from_user);
  tokens.resize(tokens.size() - tokenizer.closing_token_count());
  size_t repeats = 0;
  while (repeats + 1 < tokens.size() && tokens[repeats] == tokenizer.bos() &&
         tokens[repeats + 1] == tokenizer.bos()) {
    ++repeats;
  }
  tokens.erase(tokens.begin(), tokens.begin() + static_cast<ptrdiff_t>(repeats));
  return tokens;
}

void preserve(const std::vector<std::string>& markers, Request& request) {
  request.preserved_tokens.insert(request.preserved_tokens.end(), markers.begin(), markers.end());
}

}  // namespace

ReplyParser::ReplyParser(std::unique_ptr<ReplyReader> reader) : reader_(std::move(reader)) {}
ReplyParser::ReplyParser(const ReplyParser& other)
    : reader_(std::make_unique<ReplyReader>(*other.reader_)) {}
ReplyParser::ReplyParser(ReplyParser&& other) noexcept = default;
ReplyParser::~ReplyParser() = default;

ReplyParser& ReplyParser::operator=(ReplyParser other) noexcept {
  reader_ = std::move(other.reader_);
  return *this;
}

std::vector<ChatDelta> ReplyParser::push(std::string_view text) { return reader_->push(text); }
std::vector<ChatDelta> ReplyParser::finish() { return reader_->finish(); }
const Message& ReplyParser::message() const { return reader_->message(); }

Chat Vocabulary::chat(const ChatRequest& conversation, Request request) const {
  const bool has_tools =
      !conversation.tools.empty() && conversation.tool_choice != ToolChoice::none;
  chat::Prompt prompt = chat::make_prompt(state_->dialect(has_tools), conversation);

  request.prompt = prompt_tokens(prompt.text, state_->tokenizer);
  const chat::ReplySyntax& syntax = prompt.reply;
  if (syntax.is_constrained) constrain(conversation, syntax, request);
  if (syntax.start == chat::Start::may_think || syntax.start == chat::Start::in_thought) {
    preserve(markers(syntax.thought), request);
  }
  if (syntax.tools) preserve(markers(syntax.call), request);

  ReplyParser parser(std::make_unique<ReplyReader>(syntax, prompt.text.text));
  return {std::move(prompt.text.text), std::move(request), std::move(parser)};
}

std::vector<Token> Vocabulary::chat_prompt(std::span<const Message> messages) const {
  return chat({.messages = {messages.begin(), messages.end()}}).request.prompt;
}

std::vector<Token> Vocabulary::infill_prompt(const InfillRequest& request) const {
  return chat::infill_prompt(request, state_->infill_tokens, state_->tokenizer);
}

}  // namespace suri
