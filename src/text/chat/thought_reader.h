#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/syntax.h"

namespace suri::chat {

/// A run of a reply's text.
struct Stretch {
  enum class Kind : uint8_t {
    /// The markup that opens or closes a thought.
    edge,
    thought,
    /// Spaces beside that markup.
    gap,
    answer_opener,
    /// All the rest, calls included.
    answer,
  };

  Kind kind;
  std::string text;
};

/// Finds the reasoning at the start of a reply. Every byte comes back, in order, as soon as its
/// kind is certain. It is small, so that the engine can keep a copy to go back to.
class ThoughtReader {
 public:
  explicit ThoughtReader(std::shared_ptr<const ReplySyntax> syntax);

  std::vector<Stretch> push(std::string_view text);
  std::vector<Stretch> finish();

  bool is_thinking() const { return state_ == State::thought; }
  /// Whether the last bytes may be the start of some markup.
  bool is_holding() const { return !held_.empty(); }

 private:
  enum class State : uint8_t { before, thought, after_opener, answer };

  void run(bool at_end, std::vector<Stretch>& stretches);
  bool read_before(bool at_end, std::vector<Stretch>& stretches);
  bool read_thought(bool at_end, std::vector<Stretch>& stretches);
  void give(Stretch::Kind kind, size_t size, std::vector<Stretch>& stretches);

  std::shared_ptr<const ReplySyntax> syntax_;
  State state_ = State::before;
  bool follows_markup_ = false;
  std::string held_;
};

}  // namespace suri::chat
