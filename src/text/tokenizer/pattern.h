#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

namespace suri::tokenizer {

/// Rewrites a tokenizer.json pattern, which is in Oniguruma's dialect, for PCRE2. The result is
/// ASCII, so patterns that differ only in how they escape characters compare equal.
std::string translate_pattern(std::string_view pattern);

/// Cuts text into words by regular expressions. Each one cuts, at both ends of its matches, the
/// words that the ones before it left.
class Splitter {
 public:
  /// Errors name `key`, where the patterns came from.
  Splitter(const std::vector<std::string>& patterns, std::string_view key);
  ~Splitter();

  bool empty() const;
  /// Replaces each word by its parts. The words must be valid UTF-8.
  void split(std::vector<std::string_view>& words) const;

 private:
  struct Compiled;
  std::vector<Compiled> patterns_;
};

}  // namespace suri::tokenizer
