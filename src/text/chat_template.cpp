#include "text/chat_template.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/jinja/parser.h"
#include "text/jinja/renderer.h"

namespace suri {
namespace {

using jinja::Value;
using Json = nlohmann::ordered_json;

// A runaway template stops early on a short conversation, while a long one has room even for
// templates that scan all the messages once for each message.
constexpr uint64_t kStepsPerValue = 10'000;
constexpr uint64_t kStepsPerByte = 16;

/// Some templates build control tokens from the role: `'<|' + role + '|>'`.
bool is_known_role(const Json& role) {
  constexpr auto kRoles = std::to_array<std::string_view>(
      {"system", "developer", "user", "assistant", "model", "tool", "function", "ipython",
       "observation", "tool_call", "tool_response", "tool_results"});
  return role.is_string() && std::find(kRoles.begin(), kRoles.end(),
                                       role.get_ref<const std::string&>()) != kRoles.end();
}

/// Where a value stands on the way to a message's role.
enum class Place : uint8_t { kMessages, kMessage, kElsewhere };

Value user_string(const std::string& text) {
  jinja::grant_steps(kStepsPerByte * text.size());
  return Value::string(text, true);
}

using Markers = std::span<const std::string>;

Value reply_string(std::string_view reply, Markers markers) {
  jinja::grant_steps(kStepsPerByte * reply.size());
  jinja::Text text;
  size_t copied = 0;
  for (size_t at = 0; at < reply.size(); ++at) {
    for (const std::string& marker : markers) {
      if (at < copied || !reply.substr(at).starts_with(marker)) continue;
      text.append(reply.substr(copied, at - copied), true);
      text.append(marker);
      copied = at + marker.size();
    }
  }
  text.append(reply.substr(copied), true);
  return Value::string(std::move(text));
}

Value to_value(const Json& json, Place place, Markers markers, int& depth) {
  jinja::grant_steps(kStepsPerValue);
  if (json.is_string()) return user_string(json.get_ref<const std::string&>());
  if (json.is_boolean()) return Value::boolean(json.get<bool>());
  if (json.is_number_float() || (json.is_number_unsigned() && json.get<uint64_t>() > INT64_MAX)) {
    return Value::real(json.get<double>());
  }
  if (json.is_number()) return Value::integer(json.get<int64_t>());
  if (!json.is_structured()) return Value::none();

  const jinja::DepthGuard guard(depth, jinja::kMaxValueDepth, "a value's nesting");
  if (json.is_array()) {
    const Place inner = place == Place::kMessages ? Place::kMessage : Place::kElsewhere;
    jinja::Items items;
    for (const Json& item : json.get_ref<const Json::array_t&>()) {
      jinja::push(items, to_value(item, inner, markers, depth));
    }
    return Value::list(std::move(items));
  }
  Value dict = Value::empty_dict();
  bool is_reply = false;
  for (const auto& [key, item] : json.get_ref<const Json::object_t&>()) {
    Value value;
    if (place == Place::kMessage && key == "role" && is_known_role(item)) {
      value = Value::string(item.get_ref<const std::string&>());
      is_reply = value.view() == "assistant";
    } else if (is_reply && key == "content" && item.is_string()) {
      value = reply_string(item.get_ref<const std::string&>(), markers);
    } else {
      value = to_value(item, Place::kElsewhere, markers, depth);
    }
    dict.as_dict().set(user_string(key), std::move(value));
  }
  return dict;
}

void add_variables(jinja::Dict& context, const Json& variables, Markers markers) {
  if (!variables.is_object()) fail("the chat template's variables must be an object");
  try {
    for (const auto& [name, value] : variables.get_ref<const Json::object_t&>()) {
      const Place place = name == "messages" ? Place::kMessages : Place::kElsewhere;
      int depth = 0;
      context.set(user_string(name), to_value(value, place, markers, depth));
    }
  } catch (const Error& error) {
    fail("the chat template's variables: {}", error.what());
  }
}

}  // namespace

ChatTemplate::ChatTemplate(std::string_view source, std::string bos_token, std::string eos_token)
    : template_(std::make_shared<const jinja::Template>(jinja::parse(source))),
      bos_token_(std::move(bos_token)),
      eos_token_(std::move(eos_token)) {}

std::string_view ChatTemplate::gemma() {
  return R"({{- bos_token }}
{%- for message in messages %}
  {%- if message.role == 'assistant' %}
    {{- '<start_of_turn>model\n' }}
  {%- elif loop.first or loop.previtem.role != 'system' %}
    {{- '<start_of_turn>user\n' }}
  {%- endif %}
  {{- (message.content or '') | trim }}
  {%- if message.role == 'system' and not loop.last and loop.nextitem.role != 'assistant' %}
    {{- '\n\n' }}
  {%- else %}
    {{- '<end_of_turn>\n' }}
  {%- endif %}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<start_of_turn>model\n' }}
{%- endif %})";
}

std::string_view ChatTemplate::chatml() {
  return R"({%- for message in messages %}
  {{- '<|im_start|>' + message.role + '\n' + (message.content or '') + '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}
  {{- '<|im_start|>assistant\n' }}
{%- endif %})";
}

MarkedText ChatTemplate::render(const Json& variables, Markers reply_markers) const {
  jinja::budget = {};
  // What transformers passes when its caller does not.
  jinja::Dict context;
  context.set(Value::string("bos_token"), Value::string(bos_token_));
  context.set(Value::string("eos_token"), Value::string(eos_token_));
  context.set(Value::string("tools"), Value::none());
  context.set(Value::string("documents"), Value::none());
  context.set(Value::string("add_generation_prompt"), Value::boolean(false));
  add_variables(context, variables, reply_markers);
  return jinja::render(*template_, context);
}

}  // namespace suri
