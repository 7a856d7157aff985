#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "suri/conversation.h"
#include "suri/generation.h"

#pragma GCC visibility push(default)
namespace suri {

/// Splits a reply's text into reasoning, content and tool calls as it arrives. The joined deltas do
/// not depend on how the text was split, and no text makes it throw. Copy it for each reply.
/// `Update::parts` has the same deltas, for a reply that needs no other division.
class ReplyParser {
 public:
  explicit ReplyParser(std::unique_ptr<ReplyReader> reader);
  ReplyParser(const ReplyParser& other);
  ReplyParser(ReplyParser&& other) noexcept;
  ReplyParser& operator=(ReplyParser other) noexcept;
  ~ReplyParser();

  /// Takes each `Update::text` in turn.
  std::vector<ChatDelta> push(std::string_view text);
  /// Returns what was held back, at the end of the reply. If a limit or a stop string cut it short,
  /// an unfinished call is broken. Otherwise the model has only left out its closing marks.
  std::vector<ChatDelta> finish(bool is_cut_short = false);
  /// The deltas so far, joined into an assistant's message.
  const Message& message() const;

 private:
  std::unique_ptr<ReplyReader> reader_;
};

/// What `Vocabulary::chat` makes of a `ChatRequest`.
struct Chat {
  /// The prompt as text.
  std::string prompt;
  /// Ready for `Model::generate`.
  Request request;
  ReplyParser parser;
};

}  // namespace suri
#pragma GCC visibility pop
