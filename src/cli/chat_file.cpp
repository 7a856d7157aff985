#include "cli/chat_file.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/base64.h"
#include "base/error.h"
#include "base/os/file_system.h"
#include "cli/input.h"

namespace suri::cli {
namespace {

using ChatJson = nlohmann::json;

/// A picture's first byte tells which of the three formats it has.
std::string data_url(const Image& image) {
  const char first = image.bytes().front();
  const char* other = first == 'R' ? "webp" : "png";
  return format("data:image/{};base64,{}", first == '\xFF' ? "jpeg" : other,
                to_base64(image.bytes()));
}

ChatJson saved_content(const Message& message) {
  if (message.images.empty()) return message.content;
  ChatJson parts = ChatJson::array();
  size_t written = 0;
  const auto add_text_up_to = [&](size_t end) {
    if (end > written)
      parts.push_back({{"type", "text"}, {"text", message.content.substr(written, end - written)}});
    written = end;
  };
  for (const auto& [image, offset] : message.images) {
    add_text_up_to(offset);
    parts.push_back({{"type", "image_url"}, {"image_url", {{"url", data_url(image)}}}});
  }
  add_text_up_to(message.content.size());
  return parts;
}

/// Null if `object` is none, or has no such member.
const ChatJson& member_of(const ChatJson& object, const char* key) {
  static const ChatJson absent;
  const auto found = object.find(key);
  return found == object.end() ? absent : *found;
}

const std::string& text_of(const ChatJson& object, const char* key) {
  const ChatJson& value = member_of(object, key);
  if (!value.is_string()) fail("its \"{}\" must be a text", key);
  return value.get_ref<const std::string&>();
}

void read_part(const ChatJson& part, Message& message) {
  const std::string& type = text_of(part, "type");
  if (type == "text") {
    if (!message.content.empty()) message.content += '\n';
    message.content += text_of(part, "text");
  } else if (type == "image_url" && message.role == "user") {
    message.images.push_back(
        {Image::from_base64(text_of(member_of(part, "image_url"), "url")), message.content.size()});
  } else {
    fail("a part of the type \"{:.60}\" is not supported there", type);
  }
}

Message saved_message(const ChatJson& saved) {
  Message message{.role = text_of(saved, "role")};
  if (message.role == "developer") message.role = "system";
  for (const auto& [key, value] : saved.items()) {
    const bool is_blank = value.is_string() ? text_of(saved, key.c_str()).empty() : value.empty();
    if (key == "role" || key == "content" || is_blank) continue;
    if (key == "reasoning_content" || key == "thinking") {
      message.reasoning = text_of(saved, key.c_str());
    } else if (key == "name") {
      message.name = text_of(saved, "name");
    } else {
      fail("\"{:.60}\" is not supported", key);
    }
  }
  if (const ChatJson& parts = member_of(saved, "content"); parts.is_array()) {
    for (const ChatJson& part : parts) read_part(part, message);
  } else {
    message.content = text_of(saved, "content");
  }
  return message;
}

ChatJson parse_chat(const std::string& path) {
  const std::string text = read_regular_text_file(path);
  try {
    return ChatJson::parse(text);
  } catch (const ChatJson::parse_error& error) {
    const std::string_view before = std::string_view(text).substr(0, error.byte - 1);
    fail("{} is not a saved chat: line {} is not valid JSON", path,
         1 + std::ranges::count(before, '\n'));
  } catch (const ChatJson::exception&) {
    fail("{} is not a saved chat: it has a number that is too large", path);
  }
}

/// Whether replacing the file loses nothing but an earlier state of a chat.
bool holds_only_a_chat(const std::string& path) {
  try {
    const ChatJson file = parse_chat(path);
    return file.size() == 1 && member_of(file, "messages").is_array();
  } catch (const Error&) {
    return false;
  }
}

}  // namespace

void save_chat(const std::string& path, std::span<const Message> messages,
               const InputFiles& inputs) {
  const std::filesystem::path target = os::to_path(path);
  check_output(target, inputs);
  if (std::error_code absent; os::is_regular_file(target, absent) &&
                              os::file_size(target, absent) > 0 && !holds_only_a_chat(path)) {
    fail("{} exists and is not a saved chat; choose another name", path);
  }
  ChatJson saved = ChatJson::array();
  for (const Message& message : messages) {
    saved.push_back({{"role", message.role}, {"content", saved_content(message)}});
    if (!message.reasoning.empty()) saved.back()["reasoning_content"] = message.reasoning;
    if (!message.name.empty()) saved.back()["name"] = message.name;
  }
  const ChatJson whole = {{"messages", std::move(saved)}};
  OutputFile file(target, inputs);
  file.append(whole.dump(2, ' ', false, ChatJson::error_handler_t::replace) + '\n');
  file.publish();
}

std::vector<Message> load_chat(const std::string& path) {
  const ChatJson file = parse_chat(path);
  const ChatJson& list = file.is_array() ? file : member_of(file, "messages");
  if (!list.is_array()) fail("{} is not a saved chat: it has no list of \"messages\"", path);
  if (file.is_object()) {
    for (const auto& [key, value] : file.items()) {
      if (key != "messages")
        fail("{}: \"{:.60}\" is not supported; keep only \"messages\"", path, key);
    }
  }
  std::vector<Message> messages;
  for (const ChatJson& saved : list) {
    try {
      Message message = saved_message(saved);
      const bool is_reply = !messages.empty() && messages.back().role == "user";
      const char* expected = is_reply ? "assistant" : "user";
      if (message.role != expected && !(messages.empty() && message.role == "system"))
        fail("its role is \"{:.60}\", where \"{}\" must come", message.role, expected);
      messages.push_back(std::move(message));
    } catch (const Error& error) {
      fail("{}, message {}: {}", path, messages.size() + 1, error.what());
    }
  }
  if (!messages.empty() && messages.back().role == "user")
    fail("{} ends with a message that has no reply; take that out, and type it", path);
  return messages;
}

}  // namespace suri::cli
