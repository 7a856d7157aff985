#include "text/chat/named_templates.h"

#include "base/error.h"
#include "text/chat/json_scanner.h"
#include "text/chat_template.h"

namespace suri::chat {
namespace {

/// A format that writes each role's text between two strings.
struct TurnFormat {
  std::string_view name;
  /// Empty if the format has no such role.
  std::string_view system[2];
  std::string_view user[2];
  std::string_view assistant[2];
  std::string_view stop;
};

// clang-format off
constexpr TurnFormat kTurnFormats[] = {
    {"deepseek3", {"", "\n\n"}, {"<｜User｜>", ""}, {"<｜Assistant｜>", "<｜end▁of▁sentence｜>"},
     "<｜end▁of▁sentence｜>"},
    {"falcon3", {"<|system|>\n", "\n"}, {"<|user|>\n", "\n"}, {"<|assistant|>\n", "\n"}, "<|user|>"},
    {"granite", {"<|start_of_role|>system<|end_of_role|>", "<|end_of_text|>\n"},
     {"<|start_of_role|>user<|end_of_role|>", "<|end_of_text|>\n"},
     {"<|start_of_role|>assistant<|end_of_role|>", "<|end_of_text|>\n"}, "<|end_of_text|>"},
    {"llama3", {"<|start_header_id|>system<|end_header_id|>\n\n", "<|eot_id|>"},
     {"<|start_header_id|>user<|end_header_id|>\n\n", "<|eot_id|>"},
     {"<|start_header_id|>assistant<|end_header_id|>\n\n", "<|eot_id|>"}, "<|eot_id|>"},
    {"mistral-v3-tekken", {}, {"[INST]", "[/INST]"}, {"", "</s>"}, "</s>"},
    {"mistral-v7-tekken", {"[SYSTEM_PROMPT]", "[/SYSTEM_PROMPT]"}, {"[INST]", "[/INST]"},
     {"", "</s>"}, "</s>"},
    {"phi3", {"<|system|>\n", "<|end|>\n"}, {"<|user|>\n", "<|end|>\n"},
     {"<|assistant|>\n", "<|end|>\n"}, "<|end|>"},
    {"phi4", {"<|im_start|>system<|im_sep|>", "<|im_end|>"},
     {"<|im_start|>user<|im_sep|>", "<|im_end|>"},
     {"<|im_start|>assistant<|im_sep|>", "<|im_end|>"}, "<|im_end|>"},
    {"zephyr", {"<|system|>\n", "</s>\n"}, {"<|user|>\n", "</s>\n"}, {"<|assistant|>\n", "</s>\n"},
     "</s>"},
};
// clang-format on

/// A system message opens the next user's turn.
constexpr std::string_view kLlama2Source =
    "{% for message in messages %}{% set text = (message.content or '') | trim %}"
    "{% if message.role == 'assistant' %}{{ ' ' + text + ' ' + eos_token }}{% else %}"
    "{% if loop.first or loop.previtem.role != 'system' %}{{ bos_token + '[INST] ' }}{% endif %}"
    "{% if message.role == 'system' %}{{ '<<SYS>>\n' + text + '\n<</SYS>>\n\n' }}"
    "{% else %}{{ text + ' [/INST]' }}{% endif %}{% endif %}{% endfor %}";

std::string source_of(const TurnFormat& turns) {
  std::string source = "{% for message in messages %}";
  const auto add_role = [&](std::string_view role, const std::string_view(&around)[2]) {
    if (around[0].empty() && around[1].empty()) return;
    source += format("{{% if message.role == '{}' %}}", role);
    source += format("{{{{ {} + (message.content or '') + {} }}}}{{% endif %}}",
                     json_quoted(around[0]), json_quoted(around[1]));
  };
  add_role("system", turns.system);
  add_role("user", turns.user);
  add_role("assistant", turns.assistant);
  return source + "{% endfor %}{% if add_generation_prompt %}{{ " +
         json_quoted(turns.assistant[0]) + " }}{% endif %}";
}

}  // namespace

std::optional<NamedTemplate> named_template(std::string_view text) {
  if (text.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_.") != std::string_view::npos) {
    return {};
  }
  if (text == "chatml") return NamedTemplate{std::string(ChatTemplate::chatml()), "<|im_end|>"};
  if (text == "gemma") return NamedTemplate{std::string(ChatTemplate::gemma()), "<end_of_turn>"};
  if (text == "llama2") return NamedTemplate{std::string(kLlama2Source)};
  std::string known = "chatml, gemma, llama2";
  for (const TurnFormat& turns : kTurnFormats) {
    if (text == turns.name) return NamedTemplate{source_of(turns), std::string(turns.stop)};
    known += format(", {}", turns.name);
  }
  fail("there is no chat template named \"{}\"; give a Jinja template, or one of these: {}",
       printable(text), known);
}

}  // namespace suri::chat
