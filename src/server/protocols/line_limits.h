#pragma once

#include <chrono>
#include <cstddef>
#include <optional>
#include <string_view>

namespace suri::server {

/// Ends a reply at a line boundary, as editors ask with "n_indent" and "t_max_predict_ms".
class LineLimits {
 public:
  /// Zero or less turns either off.
  LineLimits(int min_indent, int max_milliseconds)
      : min_indent_(min_indent), max_time_(max_milliseconds) {}

  /// Takes each piece of the reply as it is made, and returns the part to keep. The reply ends
  /// after the indentation of a line, other than the first, that has too little, or after the first
  /// line break that comes too long after the first piece.
  std::string_view keep(std::string_view text) {
    if (reached_) return {};
    const auto now = std::chrono::steady_clock::now();
    if (!began_) began_ = now;
    const bool late = max_time_.count() > 0 && now - *began_ > max_time_;
    for (size_t i = 0; i < text.size(); ++i) {
      if (indent_ && (text[i] == ' ' || text[i] == '\t')) {
        ++*indent_;
        continue;
      }
      if (indent_ && *indent_ < min_indent_) return end_with(text.substr(0, i));
      if (text[i] == '\n' && late) return end_with(text.substr(0, i + 1));
      indent_ = text[i] == '\n' ? std::optional(0) : std::nullopt;
    }
    return text;
  }

  bool reached() const { return reached_; }

 private:
  std::string_view end_with(std::string_view last) {
    reached_ = true;
    return last;
  }

  int min_indent_;
  std::chrono::milliseconds max_time_;
  std::optional<std::chrono::steady_clock::time_point> began_;
  /// Present while a line after the first has only blanks.
  std::optional<int> indent_;
  bool reached_ = false;
};

}  // namespace suri::server
