#include "cli/typed_message.h"

#include <string_view>

#include "cli/console.h"

namespace suri::cli {
namespace {

constexpr std::string_view kTripleQuote = R"(""")";

std::string_view without_end_blanks(std::string_view text) {
  return text.substr(0, text.find_last_not_of(" \t\n") + 1);
}

/// Where the quotes open, if they are at the start of `text` or end a command's first words.
std::optional<size_t> opening_quotes(std::string_view text) {
  const size_t open = text.find(kTripleQuote);
  if (open == text.npos) return std::nullopt;
  const bool follows_command = text.starts_with('/') && text[open - 1] == ' ' &&
                               text.substr(0, open).find('\n') == text.npos;
  if (open != 0 && !follows_command) return std::nullopt;
  // Quotes that close in the middle are part of the text, as in a program that is pasted.
  const std::string_view rest = without_end_blanks(text.substr(open + kTripleQuote.size()));
  const size_t close = rest.find(kTripleQuote);
  return close == rest.npos || rest.find_first_not_of('"', close) == rest.npos ? std::optional(open)
                                                                               : std::nullopt;
}

/// Collects lines until they make a message.
class MessageDraft {
 public:
  bool is_empty() const { return text_.empty(); }

  std::optional<TypedMessage> add(const std::string& line) {
    if (text_.empty()) quotes_ = opening_quotes(line);
    text_ += line;
    if (quotes_) {
      if (std::optional<TypedMessage> message = unquoted(*quotes_)) return message;
      text_ += '\n';
    } else if (line.ends_with('\\')) {
      text_.back() = '\n';
    } else {
      return TypedMessage{text_};
    }
    return std::nullopt;
  }

 private:
  /// Nothing while the quotes are open. They may be on lines of their own.
  std::optional<TypedMessage> unquoted(size_t open) const {
    std::string_view inside =
        without_end_blanks(std::string_view(text_).substr(open + kTripleQuote.size()));
    if (!inside.ends_with(kTripleQuote)) return std::nullopt;
    inside.remove_suffix(kTripleQuote.size());
    if (inside.starts_with('\n')) inside.remove_prefix(1);
    if (inside.ends_with('\n')) inside.remove_suffix(1);
    return TypedMessage{text_.substr(0, open).append(inside), open == 0};
  }

  std::string text_;
  std::optional<size_t> quotes_;
};

}  // namespace

std::optional<TypedMessage> read_message(os::LineEditor& editor) {
  using End = os::LineEditor::Line::End;
  MessageDraft draft;
  bool warned = false;
  while (true) {
    const os::LineEditor::Line line = editor.read_line(draft.is_empty() ? ">" : ".");
    if (line.end == End::enter) {
      if (std::optional<TypedMessage> message = draft.add(line.text)) return message;
      continue;
    }
    note("");
    const bool empty = draft.is_empty() && !line.was_begun;
    if (line.end == End::no_more_input || (empty && warned)) return std::nullopt;
    if (empty) note("Press Ctrl-C again, or Ctrl-D, to leave.");
    warned = empty;
    draft = {};
  }
}

}  // namespace suri::cli
