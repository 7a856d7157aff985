#include "models/network.h"

#include <algorithm>
#include <array>

#include "base/error.h"
#include "models/architectures.h"

namespace suri {
namespace {

struct Architecture {
  std::string_view name;
  void (*build)(models::Builder&);
};

constexpr std::array<Architecture, 12> kArchitectures = {{
    {"bert", models::bert},
    {"gemma2", models::gemma2},
    {"gemma3", models::gemma3},
    {"gpt2", models::gpt2},
    {"granite", models::granite},
    {"granitemoe", models::granite},
    {"llama", models::llama},
    {"nomic-bert", models::nomic_bert},
    {"phi3", models::phi3},
    {"qwen2", models::qwen},
    {"qwen3", models::qwen},
    {"qwen3moe", models::qwen},
}};

}  // namespace

bool is_architecture(std::string_view name) {
  return std::any_of(kArchitectures.begin(), kArchitectures.end(),
                     [&](const Architecture& known) { return known.name == name; });
}

Network build_network(const Gguf& file, const NetworkOptions& options) {
  const auto name = file.metadata.text("general.architecture");
  if (!name) fail("the key general.architecture is missing");
  std::string known;
  for (const Architecture& architecture : kArchitectures) {
    if (architecture.name == *name) {
      models::Builder builder(file, architecture.name, options);
      architecture.build(builder);
      return builder.finish();
    }
    known += format("{}{}", known.empty() ? "" : ", ", architecture.name);
  }
  fail("the architecture \"{:.80}\" is not supported; these are: {}", *name, known);
}

}  // namespace suri
