#include "server/chat_fields.h"

#include <utility>

#include "server/concat.h"
#include "server/json_text.h"
#include "server/request_fields.h"

namespace suri::server {
namespace {

Message read_chat_message(const Field& field) {
  Message message;
  message.role = field["role"].text();
  if (message.role != "assistant") field["content"].required();
  message.content = read_content(field["content"]);
  message.reasoning = field.either("reasoning_content", "reasoning").text_or("");
  for (const Field& call : field["tool_calls"]) message.tool_calls.push_back(read_tool_call(call));
  message.tool_call_id = field["tool_call_id"].text_or("");
  message.name = field["name"].text_or("");
  return message;
}

}  // namespace

Request read_settings(const Call& call, const Field& body, OddValues odd) {
  Request request = call.defaults;
  read_sampling_fields(body.json(), call.model.vocabulary(), request, odd);
  request.max_tokens = body["max_output_tokens"].whole_or(request.max_tokens);
  return request;
}

std::string_view read_text_part(const Field& part) {
  if (part.is_text()) return part.text();
  const std::string_view type = part["type"].text_or("text");
  if (type == "refusal") return part["refusal"].text();
  if (type != "text" && !type.ends_with("_text")) {
    throw Error(concat("\"", part.path(), R"(" has the type ")", type.substr(0, 40),
                       "\", but this server reads only text"));
  }
  return part["text"].text();
}

void refuse_media(const Field& list) {
  if (list.size() > 0)
    throw Error(concat("\"", list.path(), "\" is not empty, but this server reads only text"));
}

void append_text_part(std::string& text, std::string_view part) {
  if (!text.empty() && !part.empty()) text += '\n';
  text += part;
}

std::string read_content(const Field& content) {
  if (content.is_text()) return std::string(content.text());
  if (content && !content.is_list()) content.reject("a string or a list of parts");
  std::string text;
  for (const Field& part : content) append_text_part(text, read_text_part(part));
  return text;
}

ToolCall read_tool_call(const Field& call) {
  const Field function = call["function"].required();
  const Field arguments = function["arguments"];
  return {std::string(call["id"].text_or("")), std::string(function["name"].text()),
          arguments.is_object() ? arguments.object_text() : std::string(arguments.text_or("{}"))};
}

std::string read_flat_tool(const Field& tool, std::string_view schema_key) {
  const Field schema = tool[schema_key];
  const JsonText function = JsonText::object(
      {{"name", tool["name"].text()},
       {"description", tool["description"].text_or("")},
       {"parameters", JsonText::verbatim(schema ? schema.object_text()
                                                : R"({"type":"object","properties":{}})")}});
  return JsonText::object({{"type", "function"}, {"function", function}}).str();
}

void read_openai_tool_choice(const Field& body, ChatRequest& conversation) {
  conversation.parallel_tool_calls = body["parallel_tool_calls"].flag_or(true);
  const Field choice = body["tool_choice"];
  if (!choice) return;
  const std::string_view word = choice.is_text() ? choice.text() : "";
  if (word == "none") {
    conversation.tool_choice = ToolChoice::none;
  } else if (word == "required") {
    conversation.tool_choice = ToolChoice::required;
  } else if (choice.is_object() && choice["type"].text_or("function") == "function") {
    conversation.tool_choice = ToolChoice::named;
    conversation.tool_name = (choice["function"] ? choice["function"] : choice)["name"].text();
  } else if (word != "auto") {
    choice.reject(R"("auto", "none", "required" or one function)");
  }
}

void read_output_format(const Field& format, Request& settings) {
  const std::string_view type = format["type"].text_or("text");
  if (type == "text") return;
  if (type != "json_object" && type != "json_schema") {
    format["type"].reject(R"("text", "json_object" or "json_schema")");
  }
  const Field schema = (format["json_schema"] ? format["json_schema"] : format)["schema"];
  if (schema || type == "json_schema") {
    settings.json_schema = schema.object_text();
  } else if (settings.json_schema.empty() && settings.grammar.empty()) {
    settings.json_schema = R"({"type":"object"})";
  }
}

std::string read_template_variables(const Field& body, const Field& effort,
                                    std::optional<bool> thinking) {
  const Field given = body["chat_template_kwargs"];
  JsonText variables = JsonText::verbatim(given ? given.object_text() : "{}");
  if (effort.text_or("") == "none") {
    thinking = false;
  } else if (effort && !given["reasoning_effort"]) {
    variables.set("reasoning_effort", effort.text());
  }
  if (thinking && !given["enable_thinking"]) variables.set("enable_thinking", *thinking);
  return variables.str();
}

ChatRequest read_chat_conversation(const Field& body) {
  ChatRequest conversation;
  const Field messages = body["messages"].required();
  for (const Field& message : messages) conversation.messages.push_back(read_chat_message(message));
  for (const Field& tool : body["tools"]) conversation.tools.push_back(tool.object_text());
  read_openai_tool_choice(body, conversation);
  conversation.template_variables = read_template_variables(body, body["reasoning_effort"]);
  conversation.continue_final_message = body["continue_final_message"].flag_or(false);
  conversation.add_generation_prompt =
      body["add_generation_prompt"].flag_or(!conversation.continue_final_message);
  return conversation;
}

Chat prepare_chat(const Call& call, ChatRequest conversation, Request settings) {
  conversation.grammar = std::exchange(settings.grammar, {});
  conversation.json_schema = std::exchange(settings.json_schema, {});
  return call.model.vocabulary().chat(conversation, std::move(settings));
}

}  // namespace suri::server
