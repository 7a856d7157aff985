#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "suri/model.h"

namespace suri::server::kobold {

/// Replaces KoboldCpp's placeholders, such as {{[INPUT]}}, with what the model's chat template
/// writes between turns.
class InstructTags {
 public:
  explicit InstructTags(const Vocabulary& vocabulary) : vocabulary_(vocabulary) {}

  /// Throws once the tags that it has written, in all texts, are larger than a request may be.
  std::string fill(std::string_view text);

 private:
  struct Tags {
    std::string system;
    /// Each of these two ends the other's turn, and opens its own.
    std::string input;
    std::string output;
  };

  /// Most requests have no placeholder, so the template is rendered only when one is found.
  const Tags& tags();

  const Vocabulary& vocabulary_;
  std::optional<Tags> tags_;
  size_t written_bytes_ = 0;
};

}  // namespace suri::server::kobold
