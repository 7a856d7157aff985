#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/arguments.h"
#include "cli/image_files.h"
#include "suri/model.h"

namespace suri::cli {

/// The turns so far, and the prompt that continues them within the model's context.
class Conversation {
 public:
  struct Turn {
    Message message;
    Message reply;
  };

  /// Without `templated`, the messages are joined as they are, into one text to continue.
  Conversation(Model& model, bool templated, std::optional<std::string> system,
               const ChatArguments& chat);

  /// These pictures go before the text of the next message that is answered.
  void attach(const std::vector<ImageFile>& files);
  /// The same, but it first throws if the model would refuse one. A damaged picture that was
  /// attached would fail every later message.
  void attach_checked(const std::vector<ImageFile>& files);

  /// This goes before that text too. Throws if it alone would fill the context.
  void attach_text(const std::string& text);
  /// The user's message for `text`, with all that is attached.
  Message with_attachments(const std::string& text) const;
  void drop_attachments();

  /// `settings`, with the prompt for a reply to `message`. The oldest turns are dropped, with a
  /// notice, to leave room for the reply. Throws, and drops nothing, if what must stay is too long.
  Request request_for(const Message& message, const Request& settings);
  void add_turn(Turn turn);
  /// Nothing if there is none.
  std::optional<Turn> take_last_turn();
  /// Forgets the turns, and whatever is attached.
  void clear();

  /// Any system message, and then the turns.
  std::vector<Message> messages() const;
  /// The reverse. It throws, and changes nothing, if the model would refuse one of their pictures.
  void replace(std::vector<Message> messages);

  bool is_templated() const { return templated_; }

  std::optional<std::string> system;
  /// See `ChatRequest`.
  std::optional<bool> thinking;
  std::string reasoning_effort;

 private:
  Request render(std::vector<Message> messages, Request request) const;
  void check_pictures(std::vector<MessageImage> pictures) const;

  Model& model_;
  bool templated_;
  bool drops_turns_;
  /// The turns at the start that are never dropped.
  size_t kept_turns_;
  /// The user's and the assistant's messages, in turn.
  std::vector<Message> history_;
  std::vector<MessageImage> attached_;
  std::string attached_text_;
};

}  // namespace suri::cli
