#include <utility>

#include "base/error.h"
#include "server/http/error_body.h"
#include "server/protocols/chat_fields.h"
#include "server/protocols/protocols.h"
#include "server/protocols/reply.h"

namespace suri::server {
namespace {

std::string read_system_blocks(const Field& system) {
  if (!system.is_list()) return read_content(system);
  std::string text;
  for (const Field& block : system) {
    // Claude Code starts with this line for Anthropic's own use. It changes with each request, so
    // nothing after it would ever come from the cache.
    const std::string_view part = read_text_part(block);
    if (!part.starts_with("x-anthropic-billing-header:")) append_text_part(text, part);
  }
  return text;
}

/// Each tool result in a turn becomes a message of its own, ahead of the turn's text.
void read_anthropic_turn(const Field& turn, std::vector<Message>& messages) {
  Message message{.role = std::string(turn["role"].text())};
  const Field content = turn["content"].required();
  if (!content.is_list()) {
    message.content = read_content(content);
    return messages.push_back(std::move(message));
  }
  const size_t earlier = messages.size();
  for (const Field& block : content) {
    const std::string_view type = block["type"].text();
    if (type == "thinking") {
      append_text_part(message.reasoning, block["thinking"].text());
    } else if (type == "tool_use") {
      message.tool_calls.push_back({std::string(block["id"].text()),
                                    std::string(block["name"].text()),
                                    block["input"].object_text()});
    } else if (type == "tool_result") {
      // Templates have no other way to mark a failure.
      const char* mark = block["is_error"].flag_or(false) ? "Error: " : "";
      messages.push_back({.role = "tool",
                          .content = mark + read_content(block["content"]),
                          .tool_call_id = std::string(block["tool_use_id"].text())});
    } else if (type != "redacted_thinking") {
      append_text_part(message.content, read_text_part(block));
    }
  }
  const bool only_results = messages.size() > earlier && message == Message{.role = message.role};
  if (!only_results) messages.push_back(std::move(message));
}

std::string read_anthropic_tool(const Field& tool) {
  std::string description(tool["description"].text_or(""));
  for (const Field& example : tool["input_examples"]) {
    append_text_part(description, "Example input: " + example.object_text());
  }
  return function_tool(tool["name"].text(), description, read_tool_schema(tool["input_schema"]),
                       tool["strict"].flag_or(false));
}

void read_anthropic_tools(const Field& body, ChatRequest& conversation) {
  std::vector<Field> hosted;
  for (const Field& tool : body["tools"]) {
    if (tool["type"].text_or("custom") == "custom") {
      conversation.tools.push_back(read_anthropic_tool(tool));
    } else {
      hosted.push_back(tool);
    }
  }
  check_hosted_tools(hosted, conversation.tools.size());
  const Field choice = body["tool_choice"];
  conversation.parallel_tool_calls = !choice["disable_parallel_tool_use"].flag_or(false);
  const std::string_view type = choice["type"].text_or("auto");
  if (type == "none") {
    conversation.tool_choice = ToolChoice::none;
  } else if (type == "any") {
    conversation.tool_choice = ToolChoice::required;
  } else if (type == "tool") {
    conversation.tool_choice = ToolChoice::named;
    conversation.tool_name = choice["name"].text();
  } else if (type != "auto") {
    choice["type"].reject(R"("auto", "any", "tool" or "none")");
  }
}

ChatRequest read_anthropic_conversation(const Field& body) {
  ChatRequest conversation;
  std::vector<Message>& messages = conversation.messages;
  if (std::string system = read_system_blocks(body["system"]); !system.empty()) {
    messages.push_back({"system", std::move(system)});
  }
  const Field turns = body["messages"].required();
  if (turns.size() == 0) turns.reject("a list that is not empty");
  for (const Field& turn : turns) read_anthropic_turn(turn, messages);
  if (messages.back() == Message{.role = "assistant"}) {
    messages.pop_back();
  } else if (messages.back().role == "assistant") {
    conversation.continue_final_message = true;
    conversation.add_generation_prompt = false;
  }
  read_anthropic_tools(body, conversation);
  std::optional<bool> thinking;
  if (body["thinking"]) thinking = body["thinking"]["type"].text() != "disabled";
  conversation.template_variables =
      read_template_variables(body, body["output_config"]["effort"], thinking);
  return conversation;
}

class MessagesFormat final : public BlockFormat {
 public:
  MessagesFormat(std::string model, int prompt_tokens)
      : model_(std::move(model)), prompt_tokens_(prompt_tokens) {}

  JsonText whole(std::span<const Choice> choices) override {
    const Choice& choice = choices.front();
    JsonText content = JsonText::list();
    for (const ChatDelta& part : choice.parts) {
      content.push(block(part, part.kind == Kind::call ? tool_input(part.text) : JsonText()));
    }
    return message(ending(choice), content, *choice.summary);
  }

  std::string start() override {
    const JsonText unended =
        JsonText::object({{"stop_reason", nullptr}, {"stop_sequence", nullptr}});
    const JsonText empty = message(unended, JsonText::list(), {.prompt_tokens = prompt_tokens_});
    return event("message_start", {{"message", empty}});
  }

  std::string end(std::span<const Choice> choices) override {
    const Choice& choice = choices.front();
    return event("message_delta", {{"delta", ending(choice)}, {"usage", usage(*choice.summary)}}) +
           event("message_stop", {});
  }

  std::string failure(std::string_view message, bool stream) override {
    const std::string body = anthropic_error_body(500, message);
    return stream ? reply_event("error", JsonText::verbatim(body)) : body;
  }

 private:
  using Kind = ChatDelta::Kind;
  using Members = std::initializer_list<JsonText::Member>;

  std::string open(size_t index, const ChatDelta& part) override {
    return event("content_block_start",
                 {{"index", index}, {"content_block", block(part, JsonText::object())}});
  }

  std::string fill(size_t index, Kind kind, const std::string& text) override {
    if (kind == Kind::call) return delta(index, "input_json_delta", "partial_json", text);
    if (kind == Kind::reasoning) return delta(index, "thinking_delta", "thinking", text);
    return delta(index, "text_delta", "text", text);
  }

  std::string close(size_t index, const ChatDelta& /*part*/, bool /*cut_short*/) override {
    return event("content_block_stop", {{"index", index}});
  }

  static std::string event(std::string_view type, Members members) {
    return reply_event(type, JsonText::object(members).set("type", type));
  }

  static std::string delta(size_t index, std::string_view type, std::string_view key,
                           const std::string& text) {
    return event("content_block_delta",
                 {{"index", index}, {"delta", JsonText::object({{"type", type}, {key, text}})}});
  }

  /// The input must be an object even if the call is unfinished, but must not look like a whole
  /// one.
  static JsonText tool_input(const std::string& arguments) {
    if (is_json_object(arguments)) return JsonText::verbatim(arguments);
    return JsonText::object({{"invalid_json", arguments}});
  }

  static JsonText block(const ChatDelta& part, const JsonText& input) {
    if (part.kind == Kind::call) {
      return JsonText::object(
          {{"type", "tool_use"}, {"id", part.id}, {"name", part.name}, {"input", input}});
    }
    if (part.kind == Kind::reasoning) {
      return JsonText::object({{"type", "thinking"}, {"thinking", part.text}, {"signature", ""}});
    }
    return JsonText::object({{"type", "text"}, {"text", part.text}});
  }

  static JsonText ending(const Choice& choice) {
    const FinishReason reason = choice.summary->reason;
    const char* name = choice.calls_tools ? "tool_use" : "end_turn";
    if (reason == FinishReason::max_tokens) name = "max_tokens";
    if (reason == FinishReason::context_full) name = "model_context_window_exceeded";
    const bool stopped = reason == FinishReason::stop_string;
    return JsonText::object({{"stop_reason", stopped ? "stop_sequence" : name},
                             {"stop_sequence", stopped ? choice.summary->detail : JsonText()}});
  }

  /// Unlike OpenAI's, these input counts add up to the prompt.
  static JsonText usage(const Summary& summary) {
    return JsonText::object({{"input_tokens", summary.prompt_tokens - summary.cached_tokens},
                             {"cache_read_input_tokens", summary.cached_tokens},
                             {"cache_creation_input_tokens", 0},
                             {"output_tokens", summary.generated_tokens}});
  }

  JsonText message(JsonText ending, const JsonText& content, const Summary& summary) const {
    ending.set("id", id_).set("type", "message").set("role", "assistant").set("model", model_);
    ending.set("content", content).set("usage", usage(summary));
    return ending;
  }

  std::string id_ = new_reply_id("msg_");
  std::string model_;
  int prompt_tokens_;
};

}  // namespace

std::unique_ptr<Responder> anthropic_messages(const Call& call) {
  const Field& body = call.body;
  Request settings = read_settings(call, body, kAnthropicApi);
  for (const Field& stop : body["stop_sequences"]) {
    if (!stop.text().empty()) settings.stop.emplace_back(stop.text());
  }
  const Field output = body["output_config"]["format"];
  read_output_format(body, output ? output : body["output_format"], settings);
  Request request = prepare_chat(call, read_anthropic_conversation(body), std::move(settings));

  const auto tokens = static_cast<int>(request.prompt.size());
  const int context = call.model.memory().context;
  // Agents look for Anthropic's wording, and then shorten the conversation.
  if (tokens >= context) {
    fail("prompt is too long: {} tokens > {} maximum, in a context of {}", tokens, context - 1,
         context);
  }
  return generate_reply(call, std::move(request), body["stream"].flag_or(false),
                        std::make_unique<MessagesFormat>(call.model_name, tokens));
}

std::unique_ptr<Responder> anthropic_count_tokens(const Call& call) {
  refuse_unsupported(call.body, kAnthropicApi);
  const ChatRequest conversation = read_anthropic_conversation(call.body);
  const size_t tokens = call.model.vocabulary().chat(conversation).request.prompt.size();
  return respond({.data = JsonText::object({{"input_tokens", tokens}}).str()});
}

}  // namespace suri::server
