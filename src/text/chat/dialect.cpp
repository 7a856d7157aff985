#include "text/chat/dialect.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "suri/cancel.h"
#include "text/chat/history.h"
#include "text/chat/json_scanner.h"
#include "text/chat/json_text.h"
#include "text/chat/learning.h"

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
  if (traits.needs_parts) {
    json["content"] = Json::array({{{"type", "text"}, {"text", message.content}}});
  }
  if (traits.needs_null_content && !message.tool_calls.empty() && message.content.empty()) {
    json["content"] = nullptr;
  }
  if (!message.reasoning.empty() && traits.reasoning_key.empty()) {
    json["content"] = Json::array({{{"type", "thinking"}, {"thinking", message.reasoning}},
                                   {{"type", "text"}, {"text", message.content}}});
  } else if (!message.reasoning.empty() ||
             (traits.needs_reasoning && message.role == "assistant")) {
    json[traits.reasoning_key] = message.reasoning;
  }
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

Message probe_call(std::string_view id) {
  const std::string arguments = format(R"({{"probe_a": "value-{}"}})", id);
  return {.role = "assistant",
          .tool_calls = {{std::string(id), std::string(kProbeTool), arguments}}};
}

}  // namespace

std::string arguments_object(std::string_view arguments) {
  if (trimmed(arguments).empty()) return "{}";
  // JSON's grammar allows half a character, and numbers that are too large to read.
  const auto json = mended_json(arguments);
  if (json && json->starts_with('{') && Json::accept(std::string_view(*json))) return *json;
  return format(R"({{"invalid_json": {}}})", json_quoted(arguments));
}

Dialect::Dialect(std::string_view source, std::string bos_token, std::string eos_token,
                 std::span<const std::string> end_texts)
    : template_(source, std::move(bos_token), std::move(eos_token)) {
  const Message question[] = {{"user", "probe-user"}};
  if (!contains(try_render(question), "probe-user")) {
    traits_.needs_parts = true;
    traits_.needs_parts = contains(try_render(question), "probe-user");
  }
  if (try_render(question).empty()) {
    traits_.needs_tool_list = true;
    // A template that refuses even this must speak for itself, on the conversation as given.
    if (try_render(question).empty()) {
      traits_ = {.format = mentioned_thought(source)};
      return;
    }
  }
  const Message turn[] = {question[0], {"assistant", "probe-assistant"}};
  if (try_render(turn).empty()) {
    traits_.needs_reasoning = true;
    traits_.needs_reasoning = !try_render(turn).empty();
  }
  find_role_traits();
  find_tool_traits();
  find_reasoning_traits();
  find_format(source, end_texts);
}

MarkedText Dialect::render(std::span<const Message> messages, const RenderOptions& options) const {
  Json variables = options.variables.empty()
                       ? Json::object()
                       : parse_object(options.variables, "the template's variables");
  Json list = Json::array();
  for (const Message& message : messages) {
    list.push_back(message_json(message, traits_));
    if (options.rewrite_content) options.rewrite_content(message, list.back()["content"]);
  }
  variables["add_generation_prompt"] = options.add_generation_prompt;
  if (options.tools != nullptr || traits_.needs_tool_list) {
    variables["tools"] = tools_json(options.tools, traits_);
  }
  variables["messages"] = std::move(list);
  return template_.render(variables, reply_tags_);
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

void Dialect::find_tool_traits() {
  const Json& tools = probe_tools();
  const Json bare = Json::parse(R"([{"type": "function", "function": {"name": "probe_tool"}}])");
  const Message question[] = {{"user", "probe-user"}};
  const auto exchange = [&](const std::vector<std::string>& ids) {
    std::vector<Message> messages = {question[0], {"assistant"}};
    for (const std::string& id : ids) {
      messages[1].tool_calls.push_back(probe_call(id).tool_calls[0]);
      messages.push_back({.role = "tool", .content = "result-" + id, .tool_call_id = id});
    }
    return try_render(messages, {.tools = &tools});
  };

  // A template that wants text either fails to add an object to it, or prints Python's form.
  std::string one;
  for (const int shape : {0, 1, 2, 3}) {
    traits_.needs_text_arguments = shape % 2 == 1;
    traits_.needs_null_content = shape >= 2;
    one = exchange({"probe0001"});
    traits_.keeps_calls = contains(one, "value-probe0001") && !contains(one, "{'probe_a'");
    if (traits_.keeps_calls) break;
  }
  if (!traits_.keeps_calls) {
    traits_.needs_text_arguments = traits_.needs_null_content = false;
    one = exchange({"probe0001"});
    traits_.keeps_calls = contains(one, "value-probe0001");
  }
  traits_.keeps_results = contains(one, "result-probe0001");
  const std::string two = exchange({"probe0001", "probe0002"});
  traits_.keeps_parallel_calls =
      contains(two, "value-probe0001") && contains(two, "value-probe0002");
  traits_.needs_short_ids = !one.empty() && exchange({"call_of_another_form"}).empty();
  traits_.lists_tools = contains(try_render(question, {.tools = &tools}), kProbeTool);
  traits_.needs_tool_details =
      traits_.lists_tools && try_render(question, {.tools = &bare}).empty();

  Message call = probe_call("probe0001");
  const std::string alone = after_question(&call);
  if (!contains(alone, "value-probe0001")) return;
  const std::string_view turn = std::string_view(alone).substr(0, alone.find("value-probe0001"));
  traits_.needs_named_ids = !contains(turn, kProbeTool) && contains(turn, "probe0001");
  call.content = "probe-assistant";
  traits_.keeps_calls_beside_content = contains(after_question(&call), "value-probe0001");
}

void Dialect::find_reasoning_traits() {
  const Message answer{"assistant", "probe-assistant", "probe-thought"};
  Message call = probe_call("probe0001");
  call.reasoning = answer.reasoning;
  for (const char* key : {"reasoning_content", "thinking", "reasoning", "thought", ""}) {
    traits_.reasoning_key = key;
    // A template that knows no parts may print them as a list.
    const std::string turns = after_question(&answer) + after_question(&call);
    if (!contains(turns, answer.reasoning) || contains(turns, "'thinking'") ||
        contains(turns, "\"thinking\"")) {
      continue;
    }
    const bool keeps_reasoning = !after_question(&call).empty();
    call.content = answer.content;
    traits_.keeps_calls_beside_content_and_reasoning =
        !keeps_reasoning || !after_question(&call).empty();
    return;
  }
  traits_.reasoning_key = Traits().reasoning_key;
}

std::string Dialect::after_question(const Message* reply, bool is_thinking) const {
  std::vector<Message> messages = {{"user", "probe-user"}};
  if (reply != nullptr) messages.push_back(*reply);
  if (traits_.needs_named_ids) name_ids(messages);
  const std::string variables =
      format(R"({{"enable_thinking": {0}, "thinking": {0}}})", is_thinking);
  std::string text = try_render(messages, {&probe_tools(), variables, reply == nullptr});
  if (text.empty()) text = try_render(messages, {nullptr, variables, reply == nullptr});
  const size_t question = text.rfind(messages[0].content);
  return question == std::string::npos ? "" : text.substr(question + messages[0].content.size());
}

void Dialect::find_format(std::string_view source, std::span<const std::string> end_texts) {
  traits_.has_short_switch = !contains(source, "enable_thinking");
  ReplyFormat& format = traits_.format;
  format =
      learn_format({after_question(nullptr), after_question(nullptr, false),
                    [this](const Message& reply) { return after_question(&reply); }, end_texts},
                   mentioned_thought(source));
  const Message opening[] = {{"system", "probe-system"}, {"user", "probe-user"}};
  if (!format.call && traits_.lists_tools) {
    format.call = mentioned_calls(source, try_render({&opening[1], 1}, {.tools = &probe_tools()}));
  }
  add_known_variants(format);

  // A tag that frames other roles' messages too would let an assistant's text forge one.
  const std::string frame = try_render(std::span(opening).subspan(traits_.keeps_system ? 0 : 1),
                                       {.add_generation_prompt = false});
  for (const Atom& atom : all_markup(format, format.call ? &*format.call : &hermes_format())) {
    if (atom.kind == Atom::Kind::tag && !contains(frame, atom.text) &&
        std::count(reply_tags_.begin(), reply_tags_.end(), atom.text) == 0) {
      reply_tags_.push_back(atom.text);
    }
  }
}

}  // namespace suri::chat
