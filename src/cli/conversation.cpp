#include "cli/conversation.h"

#include <utility>

#include "base/error.h"
#include "cli/console.h"
#include "suri/fitting.h"

namespace suri::cli {
namespace {

/// Joins the messages into one text, with each one's pictures before it.
void write_raw_prompt(const Vocabulary& vocabulary, const std::vector<Message>& messages,
                      Request& request) {
  std::vector<Token>& prompt = request.prompt;
  std::string text;
  const auto flush = [&] {
    const std::vector<Token> tokens =
        vocabulary.tokenize(std::exchange(text, {}), {.add_special = false, .parse_special = true});
    prompt.insert(prompt.end(), tokens.begin(), tokens.end());
  };
  prompt = vocabulary.tokenize("", {.add_special = true});
  prompt.resize(leading_bos(prompt, vocabulary).size());
  for (const Message& message : messages) {
    for (const MessageImage& each : message.images) {
      flush();
      vocabulary.add_image(each.image, request);
    }
    text += message.content;
  }
  if (!request.images.empty()) return flush();
  prompt = vocabulary.tokenize(text, {.add_special = true, .parse_special = true});
  if (prompt.empty() && vocabulary.bos()) prompt.push_back(*vocabulary.bos());
}

}  // namespace

Conversation::Conversation(Model& model, bool templated, std::optional<std::string> system,
                           const ChatArguments& chat)
    : system(std::move(system)),
      model_(model),
      templated_(templated),
      drops_turns_(chat.drops_turns),
      kept_turns_(chat.keeps_first_turn ? 1 : 0) {}

void Conversation::attach(const std::vector<ImageFile>& files) {
  for (const ImageFile& file : files) attached_.push_back({file.image});
}

void Conversation::attach_checked(const std::vector<ImageFile>& files) {
  std::vector<MessageImage> pictures = attached_;
  for (const ImageFile& file : files) {
    pictures.push_back({file.image});
    try {
      check_pictures(pictures);
    } catch (const Error& error) {
      fail("{}: {}", file.path, error.what());
    }
  }
  attach(files);
}

void Conversation::check_pictures(std::vector<MessageImage> pictures) const {
  for (MessageImage& picture : pictures) picture.offset = 0;
  const Message trial{.role = "user", .content = "?", .images = std::move(pictures)};
  // A request is checked before it is queued, and dropping its generation cancels it.
  model_.generate(render({trial}, {.max_tokens = 1, .cache_prompt = false}));
}

void Conversation::attach_text(const std::string& text) {
  // More than this cannot fit, and would only be slow to count.
  constexpr size_t kMostBytesOfToken = 256;
  const auto context = static_cast<size_t>(model_.memory().context);
  const std::string all = attached_text_ + text;
  if (all.size() > context * kMostBytesOfToken ||
      model_.vocabulary().tokenize(all).size() >= context) {
    fail("{} of text do not fit in the context of {} tokens; read less, or raise -c",
         format_bytes(all.size()), context);
  }
  attached_text_ = all;
}

Message Conversation::with_attachments(const std::string& text) const {
  return {.role = "user", .content = attached_text_ + text, .images = attached_};
}

void Conversation::drop_attachments() {
  attached_.clear();
  attached_text_.clear();
}

Request Conversation::request_for(const Message& message, const Request& settings) {
  const int context = model_.memory().context;
  std::vector<Message> messages = this->messages();
  if (system && !templated_) messages.front().content += '\n';
  messages.push_back(message);
  Request request;
  const std::vector<Token>& prompt = request.prompt;
  const size_t room = drops_turns_ ? prompt_room(context, settings.max_tokens) : SIZE_MAX;
  const size_t dropped = fit_turns(messages, room, kept_turns_, [&](std::vector<Message> kept) {
    request = render(std::move(kept), settings);
    return prompt.size();
  });
  if (std::ssize(prompt) >= context) {
    fail(
        "the prompt has {} tokens, which leaves no room in the context of {}; shorten it or raise "
        "-c",
        prompt.size(), context);
  }
  if (dropped > 0) {
    const auto first = history_.begin() + static_cast<ptrdiff_t>(2 * kept_turns_);
    history_.erase(first, first + static_cast<ptrdiff_t>(2 * dropped));
    note(dropped == 1
             ? "The context is full, so the oldest turn was dropped."
             : format("The context is full, so the {} oldest turns were dropped.", dropped));
  }
  return request;
}

void Conversation::add_turn(Turn turn) {
  history_.push_back(std::move(turn.message));
  history_.push_back(std::move(turn.reply));
}

std::optional<Conversation::Turn> Conversation::take_last_turn() {
  if (history_.empty()) return std::nullopt;
  Turn turn{std::move(history_[history_.size() - 2]), std::move(history_.back())};
  history_.resize(history_.size() - 2);
  return turn;
}

void Conversation::clear() {
  history_.clear();
  drop_attachments();
}

std::vector<Message> Conversation::messages() const {
  std::vector<Message> all = history_;
  if (system) all.insert(all.begin(), {"system", *system});
  return all;
}

void Conversation::replace(std::vector<Message> messages) {
  for (const Message& message : messages) {
    if (!message.images.empty()) check_pictures(message.images);
  }
  system.reset();
  if (!messages.empty() && messages.front().role == "system") {
    system = messages.front().content;
    messages.erase(messages.begin());
  }
  history_ = std::move(messages);
}

Request Conversation::render(std::vector<Message> messages, Request request) const {
  const Vocabulary& vocabulary = model_.vocabulary();
  if (templated_) {
    ChatRequest conversation{.messages = std::move(messages),
                             .thinking = thinking,
                             .reasoning_effort = reasoning_effort};
    if (request.grammar.empty() && request.json_schema.empty()) {
      return vocabulary.chat(conversation, std::move(request)).request;
    }
    // A script reads all that is printed, so the grammar governs the whole reply, with no thought.
    conversation.thinking = false;
    Request plain = vocabulary.chat(conversation).request;
    request.prompt = std::move(plain.prompt);
    request.images = std::move(plain.images);
    return request;
  }
  write_raw_prompt(vocabulary, messages, request);
  return request;
}

}  // namespace suri::cli
