#include "text/chat/thinking.h"

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "text/chat/json_text.h"

namespace suri::chat {
namespace {

constexpr const char* kThinkingSwitch = "enable_thinking";

ThoughtPlace read_thought_place(std::string_view name) {
  if (name.empty() || name == "auto" || name == "deepseek") return ThoughtPlace::apart;
  if (name == "none") return ThoughtPlace::in_content;
  if (name == "deepseek-legacy") return ThoughtPlace::both;
  fail("reasoning_format must be auto, deepseek, deepseek-legacy or none, not \"{}\"",
       printable(name));
}

}  // namespace

ChatRequest thinking_defaults(const LoadOptions& options) {
  ChatRequest defaults{.template_variables = options.chat_template_kwargs,
                       .reasoning_effort = options.reasoning_effort,
                       .reasoning_budget = options.reasoning_budget,
                       .reasoning_format = options.reasoning_format};
  if (options.reasoning != "auto") {
    const std::optional<SettingValue> is_on = SettingRange().parse(options.reasoning, true);
    if (!is_on) fail("reasoning must be on, off or auto, not \"{}\"", printable(options.reasoning));
    defaults.thinking = std::get<bool>(*is_on);
  }
  read_thought_place(options.reasoning_format);
  if (!options.chat_template_kwargs.empty()) {
    parse_object(options.chat_template_kwargs, "chat_template_kwargs");
  }
  return defaults;
}

Thinking decide_thinking(const ChatRequest& request, const ChatRequest& defaults,
                         const Traits& traits) {
  if (request.reasoning_budget < -1) {
    fail("reasoning_budget must be at least -1, not {}", request.reasoning_budget);
  }
  Thinking thinking{.budget = (request.reasoning_budget >= 0 ? request : defaults).reasoning_budget,
                    .place = read_thought_place(
                        (request.reasoning_format.empty() ? defaults : request).reasoning_format)};
  Json variables = Json::object();
  if (traits.format.shows_thought) variables[kThinkingSwitch] = true;
  for (const ChatRequest* layer : {&defaults, &request}) {
    const std::string& effort = layer->reasoning_effort;
    std::optional<bool> is_on = layer->thinking;
    const bool has_no_effort =
        effort == "none" && (layer == &request || request.reasoning_effort.empty());
    if (has_no_effort || (layer->reasoning_budget == 0 && thinking.budget == 0)) is_on = false;
    if (is_on) {
      variables[kThinkingSwitch] = *is_on;
      if (traits.has_short_switch) variables["thinking"] = *is_on;
      thinking.is_off = !*is_on;
    }
    if (!effort.empty() && effort != "none" && effort != "default") {
      variables["reasoning_effort"] = effort;
      variables["reasoning_strength"] = effort;  // as Muse calls it
    }
    if (layer->template_variables.empty()) continue;
    const Json given = parse_object(layer->template_variables, "the template's variables");
    if (given.contains(kThinkingSwitch) && given[kThinkingSwitch] == true) thinking.is_off = false;
    variables.update(given);
  }
  thinking.variables = variables.dump(-1, ' ', false, Json::error_handler_t::replace);
  return thinking;
}

}  // namespace suri::chat
