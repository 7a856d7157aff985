#include "models/prompts.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "formats/bytes.h"
#include "formats/own_keys.h"

namespace suri {

EmbeddingPrompts::EmbeddingPrompts(const Metadata& metadata)
    : default_name_(metadata.text(own_key::kDefaultPromptName).value_or("")),
      are_pooled_(metadata.flag(own_key::kPoolsPrompt).value_or(true)) {
  using Texts = std::vector<std::string_view>;
  const Texts names = metadata.texts(own_key::kPromptNames).value_or(Texts());
  const Texts prompts = metadata.texts(own_key::kPrompts).value_or(Texts());
  if (names.size() != prompts.size()) {
    fail("the key {} has {} entries, but {} has {}", own_key::kPrompts, prompts.size(),
         own_key::kPromptNames, names.size());
  }
  for (size_t i = 0; i < names.size(); ++i) by_name_.emplace(names[i], prompts[i]);
  if (!default_name_.empty() && !by_name_.contains(default_name_)) {
    fail("the key {} is \"{}\", which is not in {}", own_key::kDefaultPromptName,
         printable(abridged(default_name_)), own_key::kPromptNames);
  }
}

std::string_view EmbeddingPrompts::find(const std::optional<std::string>& name) const {
  const std::string& wanted = name ? *name : default_name_;
  if (wanted.empty()) return {};
  if (const auto found = by_name_.find(wanted); found != by_name_.end()) return found->second;
  std::string known;
  for (const auto& entry : by_name_) known += (known.empty() ? "" : ", ") + abridged(entry.first);
  fail("the model has no prompt named \"{}\"; it has {}", printable(abridged(wanted)),
       known.empty() ? "none, so put the prompt in the text" : printable(known));
}

std::optional<RerankTemplate> RerankTemplate::read(const Metadata& metadata) {
  const auto text = metadata.text(kKey);
  if (!text) return {};
  const auto place_of = [&](std::string_view placeholder) {
    const size_t at = text->find(placeholder);
    if (at == std::string_view::npos || at != text->rfind(placeholder)) {
      fail("the key {} should have {} exactly once", kKey, placeholder);
    }
    return std::pair(at, at + placeholder.size());
  };
  const auto query = place_of("{query}");
  const auto document = place_of("{document}");
  const auto [first, second] = std::minmax(query, document);
  return RerankTemplate{std::string(text->substr(0, first.first)),
                        std::string(text->substr(first.second, second.first - first.second)),
                        std::string(text->substr(second.second)), query < document};
}

}  // namespace suri
