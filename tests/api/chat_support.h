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

inline const std::string kHermesCalls = each_call("<tool_call>{{ f | tojson }}</tool_call>");
inline const std::string kCheckId =
    "{% if c.id | length != 9 %}{{ raise_exception('bad id') }}{% endif %}";

inline const std::string kPlain =
    "{% for m in messages %}({{ m.role }}:{{ m.content }}){% endfor %}"
    "{% if add_generation_prompt %}(assistant:{% endif %}";
inline const std::string kHermes = turns(kHermesCalls);
inline const std::string kMayThink = "{# </think> #}" + kHermes;
inline const std::string kThinking = turns(kHermesCalls, "<think>\n");
inline const std::string kCoder =
    turns(each_call("<tool_call><function={{ f.name }}>{% for k, v in f.arguments | items %}"
                    "<parameter={{ k }}>{{ v }}</parameter>{% endfor %}</function></tool_call>"));
inline const std::string kLlama =
    turns("{% if m.tool_calls | length > 1 %}{{ raise_exception('one call') }}{% endif %}" +
          each_call(R"({"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}})"));
inline const std::string kNemo =
    turns("[TOOL_CALLS][" + each_call(kCheckId + "{{ f | tojson }}") + "]");
inline const std::string kSmall =
    "{# [THINK] #}" + turns(each_call(kCheckId + "[TOOL_CALLS]{{ f.name }}[CALL_ID]{{ c.id }}"
                                                 "[ARGS]{{ f.arguments | tojson }}"));
inline const std::string kGranite =
    "{# <|tool_call|> and a JSON list; <think></think><response></response> #}" + turns("");

inline const std::string kBrew = R"({"type": "function", "function": {"name": "brew",
    "parameters": {"type": "object", "required": ["cups"], "additionalProperties": false,
    "$defs": {"size": {"type": "integer", "maximum": 9}}, "properties": {
    "cups": {"$ref": "#/$defs/size"}, "room": {"type": "string"}, "hot": {"type": "boolean"},
    "tea": {"enum": ["green", "black"]}, "tags": {"type": "array", "items": {"type": "string"}},
    "note": {"anyOf": [{"type": "string"}, {"type": "null"}]}}}}})";
inline const std::string kWait = R"({"name": "wait"})";

inline ChatRequest with_tools() { return {.messages = {{"user", "Hi"}}, .tools = {kBrew, kWait}}; }

}  // namespace suri::test
