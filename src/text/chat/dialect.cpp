#include "text/chat/dialect.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "suri/cancel.h"
#include "text/chat/json_scanner.h"
#include "text/chat/json_text.h"

namespace suri::chat {
namespace {

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

Json call_json(const ToolCall& call, const Traits& traits) {
  Json json;
  if (!call.id.empty()) json["id"] = call.id;
  json["type"] = "function";
  Json& function = json["function"];
  function["name"] = call.name;
  const std::string arguments = arguments_object(call.arguments);
  if (traits.needs_text_arguments) {
    function["arguments"] = arguments;
  } else {
    function["arguments"] =
        parse_object(arguments, format("an earlier call of \"{}\"", printable(call.name)));
  }
  return json;
}

Json message_json(const Message& message, const Traits& traits) {
  Json json;
  json["role"] = message.role;
  json["content"] = message.content;
  if (!message.reasoning.empty()) json["reasoning_content"] = message.reasoning;
  for (const ToolCall& call : message.tool_calls) {
    json["tool_calls"].push_back(call_json(call, traits));
  }
  if (!message.tool_call_id.empty()) json["tool_call_id"] = message.tool_call_id;
  if (!message.name.empty()) json["name"] = message.name;
  return json;
}

Json tools_json(const Json* definitions, const Traits& traits) {
  Json json = definitions != nullptr ? *definitions : Json::array();
  if (!traits.needs_tool_details) return json;
  for (Json& tool : json) {
    Json& function = tool["function"];
    if (Json& description = function["description"]; description.is_null()) description = "";
    Json& properties = function["parameters"]["properties"];
    if (properties.is_null()) properties = Json::object();
  }
  return json;
}

std::optional<ThoughtSyntax> find_thought(std::string_view source) {
  if (contains(source, kMistralThink.opener)) return kMistralThink;
  if (contains(source, kGraniteProse.opener)) return kGraniteProse;
  if (!contains(source, kThink.opener) && !contains(source, kThink.closer)) return {};
  return contains(source, kGraniteThink.answer_opener) ? kGraniteThink : kThink;
}

/// `prompt` shows the tool "probe_tool", and a call of it if the template writes calls.
std::optional<CallSyntax> find_call_syntax(std::string prompt, std::string_view source) {
  std::erase_if(prompt, is_space);
  if (contains(prompt, "<function=probe_tool><parameter=")) return kQwenCoder;
  if (contains(prompt, "[TOOL_CALLS]probe_tool")) return kMistralSmall;
  if (contains(prompt, "[TOOL_CALLS][")) return kMistralNemo;
  if (contains(prompt, "<tool_call>{\"")) return kHermes;
  if (contains(prompt, R"({"name":"probe_tool","parameters":{"probe_key")")) return kLlama;
  // Granite 3 names its marker only in the default system message, and writes no calls.
  if (contains(source, kGranite.opener) && contains(source, "JSON list")) return kGranite;
  return {};
}

}  // namespace

std::string arguments_object(std::string_view arguments) {
  if (trimmed(arguments).empty()) return "{}";
  if (const auto json = mended_json(arguments); json && json->starts_with('{')) return *json;
  return format(R"({{"invalid_json": {}}})", json_quoted(arguments));
}

Dialect::Dialect(std::string_view source, std::string bos_token, std::string eos_token)
    : template_(source, std::move(bos_token), std::move(eos_token)) {
  const Message question[] = {{"user", "probe-user"}};
  if (try_render(question).empty()) {
    traits_.needs_tool_list = true;
    // A template that refuses even this must speak for itself, on the conversation as given.
    if (try_render(question).empty()) {
      traits_ = {.thought = find_thought(source)};
      return;
    }
  }
  find_role_traits();
  find_tool_traits(source);
  traits_.thought = find_thought(source);
}

MarkedText Dialect::render(std::span<const Message> messages, const RenderOptions& options) const {
  Json variables = options.variables.empty()
                       ? Json::object()
                       : parse_object(options.variables, "the template's variables");
  Json list = Json::array();
  for (const Message& message : messages) list.push_back(message_json(message, traits_));
  variables["add_generation_prompt"] = options.add_generation_prompt;
  if (options.tools != nullptr || traits_.needs_tool_list) {
    variables["tools"] = tools_json(options.tools, traits_);
  }
  variables["messages"] = std::move(list);

  std::vector<std::string> reply_markers = markers(traits_.call.value_or(kHermes));
  for (std::string& marker : markers(traits_.thought.value_or(kThink))) {
    reply_markers.push_back(std::move(marker));
  }
  return template_.render(variables, reply_markers);
}

std::string Dialect::try_render(std::span<const Message> messages,
                                const RenderOptions& options) const {
  try {
    return render(messages, options).text;
  } catch (const Cancelled&) {
    throw;  // it says nothing of the template, and what is learnt here is kept
  } catch (const Error&) {
    return {};
  }
}

void Dialect::find_role_traits() {
  const Message system{"system", "probe-system"};
  const Message user{"user", "probe-user"};
  const Message assistant{"assistant", "probe-assistant"};
  const Message late{"system", "probe-late"};
  const auto keeps_system = [&](const std::vector<Message>& messages) {
    return contains(try_render(messages), system.content);
  };
  traits_.keeps_system = keeps_system({system, user});
  traits_.needs_final_user_for_system =
      traits_.keeps_system && !keeps_system({system, user, assistant});
  const std::string both = try_render(std::vector{system, user, assistant, late, user});
  traits_.keeps_late_system = contains(both, system.content) && contains(both, late.content);
  traits_.needs_alternation = try_render(std::vector{user, user}).empty();
}

void Dialect::find_tool_traits(std::string_view source) {
  const Json tools = Json::parse(R"([{"type": "function", "function": {"name": "probe_tool",
      "description": "A probe", "parameters": {"type": "object", "required": ["probe_key"],
      "properties": {"probe_key": {"type": "string", "description": "A key"}}}}}])");
  const Json bare = Json::parse(R"([{"type": "function", "function": {"name": "probe_tool"}}])");
  const Message question[] = {{"user", "probe-user"}};
  const auto exchange = [&](const std::vector<std::string>& ids) {
    std::vector<Message> messages = {question[0], {"assistant"}};
    for (const std::string& id : ids) {
      const std::string arguments = format(R"({{"probe_key": "value-{}"}})", id);
      messages[1].tool_calls.push_back({id, "probe_tool", arguments});
      messages.push_back({.role = "tool", .content = "result-" + id, .tool_call_id = id});
    }
    return try_render(messages, {.tools = &tools});
  };

  // A template that wants text either fails to add an object to it, or prints Python's form.
  std::string one = exchange({"probe0001"});
  if (one.empty() || contains(one, "{'probe_key'")) {
    traits_.needs_text_arguments = true;
    one = exchange({"probe0001"});
  }
  traits_.keeps_calls = contains(one, "value-probe0001");
  traits_.keeps_results = contains(one, "result-probe0001");
  const std::string two = exchange({"probe0001", "probe0002"});
  traits_.keeps_parallel_calls =
      contains(two, "value-probe0001") && contains(two, "value-probe0002");
  traits_.needs_short_ids = !one.empty() && exchange({"call_of_another_form"}).empty();

  const std::string listing = try_render(question, {.tools = &tools});
  if (!contains(listing, "probe_tool")) return;
  traits_.call = find_call_syntax(listing + one, source);
  traits_.needs_tool_details = try_render(question, {.tools = &bare}).empty();
}

}  // namespace suri::chat
