#include <nlohmann/json.hpp>

#include "suri/error.h"
#include "text/chat_template.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {  // NOLINT
  static const auto kVariables = nlohmann::ordered_json::parse(R"({
    "messages": [{"role": "system", "content": "Be brief."}, {"role": "user", "content": "Café?"},
                 {"role": "assistant", "content": null,
                  "tool_calls": [{"function": {"name": "brew", "arguments": {"cups": 2.5}}}]}],
    "tools": [{"type": "function", "function": {"name": "brew", "parameters": {}}}],
    "add_generation_prompt": true})");
  suri::ChatTemplate({reinterpret_cast<const char*>(data), size}, "<s>", "</s>").render(kVariables);
  return 0;
} catch (const suri::Error&) {
  return 0;
}
