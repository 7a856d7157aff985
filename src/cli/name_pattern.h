#pragma once

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <memory>
#include <optional>
#include <string>
#include <string_view>

namespace suri::cli {

/// A regular expression for short names. `std::regex` would take seconds to compile.
class NamePattern {
 public:
  /// Throws, with the words for what is wrong with the pattern.
  using Refuse = void (*)(std::string_view problem);

  /// `refuse` is called here, or by a `find` that takes too many steps.
  NamePattern(std::string text, Refuse refuse);

  const std::string& text() const { return text_; }
  /// The first part of `name` that matches.
  std::optional<std::string> find(std::string_view name) const;

 private:
  template <class Object>
  using Owned = std::unique_ptr<Object, void (*)(Object*)>;

  std::string text_;
  Refuse refuse_;
  Owned<pcre2_code> code_{nullptr, pcre2_code_free};
  Owned<pcre2_match_data> found_{pcre2_match_data_create(1, nullptr), pcre2_match_data_free};
  Owned<pcre2_match_context> limits_{pcre2_match_context_create(nullptr), pcre2_match_context_free};
};

}  // namespace suri::cli
