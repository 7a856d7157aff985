#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "suri/conversation.h"
#include "text/chat/call_readers.h"
#include "text/chat/syntax.h"

namespace suri::chat {

/// Finds the calls in a reply's answer, or in its thought, a byte at a time.
///
/// A call in a thought may be only a draft, and bare JSON may be only an answer. Such calls are
/// tentative: they count if the reply ends after them, and are text if more text follows.
class TextReader {
 public:
  /// `kind` is that of the text: content or reasoning.
  TextReader(std::shared_ptr<const ReplySyntax> syntax, ChatDelta::Kind kind);

  void take(char byte);
  /// The text is interrupted by markup that another reader has found.
  void take_markup();
  void finish(bool is_cut_short);
  /// Whether the text ends in tentative calls that are whole.
  bool ends_in_calls() const { return is_tentative_ && !reader_ && pending_.empty(); }

  /// For the owner to take away. Calls have no id or index yet.
  std::vector<ChatDelta> deltas;

 private:
  enum class Position : uint8_t { at_start, in_text, after_call };

  void run(bool at_end);
  bool applies(const Marker& marker) const;
  Match matched(const Marker& marker, bool at_end) const;
  bool read_text(bool at_end);
  void begin_call(const Marker& marker, const Match& found);
  bool read_call(bool at_end);
  bool read_wreck(bool at_end);
  void close_call(bool may_be_whole);
  void consume(size_t size);
  void report_call();
  void end_call();
  void break_call();
  void drop_cut_marker();
  void confirm_calls();
  void give_up();
  void note_markup();
  void write(char byte);
  void flush_spaces();

  std::shared_ptr<const ReplySyntax> syntax_;
  bool is_thought_;
  /// A thought that goes into the content keeps all its spaces.
  bool is_verbatim_;
  /// What the text is now, since an answer may break off for another thought.
  ChatDelta::Kind kind_;
  Position position_ = Position::at_start;
  /// What may be the start of some markup.
  std::string pending_;

  /// Spaces wait for more text, since those beside markup are dropped.
  std::string spaces_;
  bool drops_spaces_ = false;
  bool follows_markup_ = false;
  bool has_text_ = false;
  bool is_opened_ = false;
  char previous_ = '\n';
  /// An answer that has written the thought's opener may write its closer too.
  std::string thought_opener_;
  /// The last bytes of text, which stop changing once they spell that opener.
  std::string latest_text_;

  std::optional<CallReader> reader_;
  CallText call_;
  bool is_call_begun_ = false;
  bool is_call_tagged_ = false;
  bool has_calls_ = false;
  /// Text that has been read, but that no delta stands for yet.
  std::string unreported_;
  /// Where in that text a call's arguments broke. All up to the call's end goes with them.
  std::optional<size_t> wreck_start_;
  bool is_tentative_ = false;
  std::vector<ChatDelta> tentative_;
};

}  // namespace suri::chat
