#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/thought_reader.h"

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
    std::vector<bool> is_hidden;
    std::string unfinished_character;
    std::optional<chat::ThoughtReader> thought;
  };

  /// Ignores empty strings, and throws `Error` for invalid UTF-8 or past the limits above. With a
  /// chat's `syntax`, stop strings apply only to the answer.
  explicit ReplyText(std::vector<std::string> stop_strings,
                     const std::shared_ptr<const chat::ReplySyntax>& syntax = nullptr);

  /// Returns the text that is now safe to show: valid UTF-8, and nothing that may still be the
  /// start of a stop string. Stray bytes become U+FFFD, as with Python's errors="replace".
  std::string push(std::string_view piece);
  /// The same for a control token, whose text is never shown, but counts if a stop string holds it.
  std::string push_hidden(std::string_view piece);

  /// Returns whatever was held back, at the end of the reply.
  std::string flush();

  /// The memory that the stop strings take.
  size_t bytes() const;

  bool ends_in_a_character() const { return !unfinished_character_.empty(); }

  Place place() const { return {held_, is_hidden_, unfinished_character_, thought_}; }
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
  std::string release(const std::vector<chat::Stretch>& stretches);
  std::string search(std::string_view text, bool is_hidden);
  std::string take_held(size_t size);

  std::shared_ptr<const std::vector<Stop>> stops_;
  std::vector<uint16_t> matched_;  // by stop
  std::string unfinished_character_;
  std::string held_;
  std::vector<bool> is_hidden_;  // by byte of `held_`
  std::optional<chat::ThoughtReader> thought_;
  std::optional<std::string> stopped_by_;
};

}  // namespace suri
