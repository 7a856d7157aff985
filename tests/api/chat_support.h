#pragma once

// Small templates in each family's format, and a vocabulary of bytes and control tokens.

#include <unistd.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "base/format.h"
#include "formats/gguf_writer.h"
#include "suri/model.h"
#include "text/tokenizer/keys.h"

namespace suri::test {

inline const std::vector<std::string> kControls = {
    "<s>",          "</s>",           "<|im_start|>",   "<|im_end|>",
    "<think>",      "</think>",       "<tool_call>",    "</tool_call>",
    "[TOOL_CALLS]", "<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>",
    "<|file_sep|>"};

inline Token control(const std::string& text) {
  return static_cast<Token>(std::find(kControls.begin(), kControls.end(), text) -
                            kControls.begin());
}

inline Vocabulary load(const std::string& chat_template,
                       const std::function<void(Metadata&)>& edit = {},
                       const LoadOptions& options = {}) {
  using namespace tokenizer;
  std::vector<std::string> texts = kControls;
  std::vector<int32_t> types(texts.size(), static_cast<int32_t>(TokenType::control));
  texts.emplace_back("▁");
  types.push_back(static_cast<int32_t>(TokenType::normal));
  for (int byte = 0; byte < 256; ++byte) texts.push_back(format("<0x{:02X}>", byte));
  types.resize(texts.size(), static_cast<int32_t>(TokenType::byte));
  Metadata metadata;
  metadata.set_text("general.architecture", "llama");
  metadata.set_text(key::kModel, "llama");
  metadata.set_texts(key::kTokens, texts);
  metadata.set_int32s(key::kTypes, types);
  metadata.set_float32s(key::kScores, std::vector<float>(texts.size()));
  metadata.set_uint32(key::kBos, 0);
  metadata.set_uint32(key::kEos, 1);
  metadata.set_flag(key::kAddSpacePrefix, false);
  if (!chat_template.empty()) metadata.set_text("tokenizer.chat_template", chat_template);
  if (edit) edit(metadata);
  const auto path = std::filesystem::temp_directory_path() / format("suri-chat-{}.gguf", getpid());
  write_gguf(path, metadata, {}, {});
  const std::shared_ptr<void> remover(nullptr, [&](void*) { std::filesystem::remove(path); });
  return Vocabulary::load(path.string(), options);
}

/// Writes each turn as "(role:content calls)", with `calls` as the text for `m.tool_calls`.
inline std::string turns(const std::string& calls, const std::string& ending = "") {
  return "{% if tools %}{{ tools | tojson }}{% endif %}{% for m in messages %}"
         "({{ m.role }}:{{ m.content }}{% if m.tool_calls %}" +
         calls + "{% endif %}){% endfor %}{% if add_generation_prompt %}(assistant:" + ending +
         "{% endif %}";
}

inline std::string each_call(const std::string& text) {
  return "{% for c in m.tool_calls %}{% set f = c.function %}" + text + "{% endfor %}";
}

inline std::string each_argument(const std::string& text) {
  return "{% for k, v in f.arguments | items %}" + text + "{% endfor %}";
}

inline const std::string kComma = "{{ ', ' if not loop.last }}";
inline const std::string kHermesCalls =
    each_call(R"({{ '<tool_call>\n' }}{{ f | tojson }}{{ '\n</tool_call>' }})");
inline const std::string kCheckId =
    "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}";

inline const std::string kPlain =
    "{% for m in messages %}({{ m.role }}:{{ m.content }}){% endfor %}"
    "{% if add_generation_prompt %}(assistant:{% endif %}";
inline const std::string kHermes = turns(kHermesCalls);
inline const std::string kMayThink = "{# </think> #}" + kHermes;
inline const std::string kThinking = turns(kHermesCalls, "<think>\n");
inline const std::string kCoder = turns(each_call(
    "<tool_call>\n<function={{ f.name }}>\n" +
    each_argument("<parameter={{ k }}>\n{{ v }}\n</parameter>\n") + "</function>\n</tool_call>"));
inline const std::string kLlama =
    turns("{% if m.tool_calls | length > 1 %}{{ raise_exception('one call') }}{% endif %}" +
          each_call(R"({"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}})"));
inline const std::string kNemo =
    turns("[TOOL_CALLS][" + each_call(kCheckId + "{{ f | tojson }}" + kComma) + "]");
inline const std::string kSmall =
    "{# [THINK] #}" + turns(each_call(kCheckId + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}"
                                                 "[ARGS]{{ f.arguments | tojson }}"));
inline const std::string kGranite =
    "{# <|tool_call|> and a JSON list; <think></think><response></response> #}" + turns("");

inline const std::string kKeyed = turns(
    each_call("<call>{{ f.name }}" +
              each_argument("<key>{{ k }}</key><is>{{ v if v is string else v | tojson }}</is>") +
              "</call>"));
inline const std::string kTyped = turns(
    "<｜calls｜>" +
    each_call(R"(<｜use tool="{{ f.name }}" n="{{ loop.index }}">)" +
              each_argument(R"(<｜arg key="{{ k }}" text="{{ 'yes' if v is string else 'no' }}">)"
                            "{{ v if v is string else v | tojson }}</｜arg>") +
              "</｜use>") +
    "</｜calls｜>");
inline const std::string kPython =
    turns("<|run|>[" +
          each_call("{{ f.name }}(" +
                    each_argument(R"({{ k }}={{ "'" ~ v ~ "'" if v is string else v }})" + kComma) +
                    ")" + kComma) +
          "]<|ran|>");
inline const std::string kRawQuotes = turns(
    each_call("<|do>call:{{ f.name }}{{ '{' }}" +
              each_argument("{{ k }}:{{ '<|q|>' ~ v ~ '<|q|>' if v is string else v }}" + kComma) +
              "}<do|>"));
/// Its calls are named only by their ids.
inline const std::string kNamedIds =
    turns(each_call("<|c|>{{ c.id }}<|with|>{{ f.arguments | tojson }}<|/c|>"));
inline const std::string kOwnKeys =
    turns("<acts>[" +
          each_call(R"({"n": "{{ loop.index0 }}", "input": {{ f.arguments | tojson }}, )"
                    R"("tool": "{{ f.name }}"})" +
                    kComma) +
          "]</acts>");
/// A reply is a series of messages, each in a channel.
inline const std::string kChannels =
    "{{ tools | tojson if tools }}{% for m in messages %}<|start|>{{ m.role }}"
    "{% if m.thinking %}<|channel|>analysis<|message|>{{ m.thinking }}<|end|><|start|>assistant"
    "{% endif %}{% if m.tool_calls %}{% set f = m.tool_calls[0].function %}"
    "{{ raise_exception('both') if m.thinking and m.content }} to=functions.{{ f.name }}"
    "<|channel|>commentary json<|message|>{{ f.arguments | tojson }}</s>{% else %}"
    "{{ '<|channel|>final' if m.role == 'assistant' }}<|message|>{{ m.content }}</s>{% endif %}"
    "{% endfor %}{{ '<|start|>assistant' if add_generation_prompt }}";
/// Its prompt opens the thought, unless thinking is off.
inline const std::string kMusing =
    "{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' %}"
    "<|muse|>{{ m.reasoning_content }}<|mused|><|say|>{{ m.content }}<|said|>"
    "{% else %}{{ m.content }}{% endif %}</s>{% endfor %}{% if add_generation_prompt %}"
    "<|assistant|><|muse|>{{ '<|mused|>' if not enable_thinking }}{% endif %}";

inline const std::string kBrew = R"({"type": "function", "function": {"name": "brew",
    "parameters": {"type": "object", "required": ["cups"], "additionalProperties": false,
    "$defs": {"size": {"type": "integer", "maximum": 9}}, "properties": {
    "cups": {"$ref": "#/$defs/size"}, "room": {"type": "string"}, "hot": {"type": "boolean"},
    "tea": {"enum": ["green", "black"]}, "tags": {"type": "array", "items": {"type": "string"}},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}})";
inline const std::string kWait = R"({"name": "wait"})";

inline ChatRequest with_tools() { return {.messages = {{"user", "Hi"}}, .tools = {kBrew, kWait}}; }

}  // namespace suri::test
