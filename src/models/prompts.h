#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/metadata.h"

namespace suri {

/// The texts that an embedding model wants before its inputs, such as "query: ".
class EmbeddingPrompts {
 public:
  EmbeddingPrompts() = default;
  explicit EmbeddingPrompts(const Metadata& metadata);

  /// With no name, the default prompt, which may be empty. An empty name gives an empty prompt.
  /// Throws for a name that the model lacks.
  std::string_view find(const std::optional<std::string>& name) const;
  /// Whether the prompt's tokens count in the pooled vector.
  bool are_pooled() const { return are_pooled_; }

 private:
  std::map<std::string, std::string> by_name_;
  std::string default_name_;
  bool are_pooled_ = true;
};

}  // namespace suri
