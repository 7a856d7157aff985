#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace suri {

/// Turns a reply's token pieces into streamed text. The joined output does not depend on how the
/// bytes were split. Copies share the stop strings.
class ReplyText {
 public:
  static constexpr size_t kMaxStopStrings = 1024;
  static constexpr size_t kMaxStopBytes = 4096;

  /// All that matters of the pieces so far.
  struct Place {
    std::string held;
    std::string unfinished_character;
  };

  /// Ignores empty strings, and throws `Error` for invalid UTF-8 or past the limits above.
  explicit ReplyText(std::vector<std::string> stop_strings);

  /// Returns the text that is now safe to show: valid UTF-8, and nothing that may still be the
  /// start of a stop string. Stray bytes become U+FFFD, as with Python's errors="replace".
  std::string push(std::string_view piece);

  /// Returns whatever was held back, at the end of the reply.
  std::string flush();

  /// The memory that the stop strings take.
  size_t bytes() const;

  Place place() const { return {held_, unfinished_character_}; }
  /// Forgets the pieces since `place`, none of which completed a stop string.
  void go_back(const Place& place);

  /// The first stop string to be completed, or the longest of those that end together. The text
  /// ends before it, and later pieces are dropped.
  const std::optional<std::string>& stopped_by() const { return stopped_by_; }

 private:
  /// A Knuth-Morris-Pratt search for one string.
  struct Stop {
    explicit Stop(std::string stop_string);
    /// The length of the match once `byte` follows one of length `matched`.
    uint16_t advance(uint16_t matched, char byte) const;

    std::string text;
    /// By length of match: the longest shorter match that ends at the same byte.
    std::vector<uint16_t> fallback;
  };

  std::string release(std::string_view text);

  std::shared_ptr<const std::vector<Stop>> stops_;
  std::vector<uint16_t> matched_;  // by stop
  std::string unfinished_character_;
  std::string held_;
  std::optional<std::string> stopped_by_;
};

}  // namespace suri
