#include "text/chat/history.h"

#include <algorithm>
#include <deque>
#include <map>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/format.h"
#include "text/chat/json_scanner.h"

namespace suri::chat {
namespace {

using Messages = std::vector<Message>;

void join(std::string& text, std::string_view more, std::string_view separator = "\n\n") {
  if (!text.empty() && !more.empty()) text += separator;
  text += more;
}

void prepend(std::string& text, std::string before) {
  join(before, text);
  text = std::move(before);
}

bool is_system(const Message& message) { return message.role == "system"; }
bool is_user(const Message& message) { return message.role == "user"; }
bool is_result(const Message& message) { return message.role == "tool"; }

void add_to_system(Messages& messages, std::string_view text) {
  if (messages.empty() || !is_system(messages[0])) messages.insert(messages.begin(), {"system"});
  join(messages[0].content, text);
}

std::string tool_instructions(const Json& tools, const CallFormat& call, bool has_own_results) {
  std::string text = "You can call these tools, each described in JSON:\n<tools>\n";
  for (const Json& tool : tools) text += print(tool) + '\n';
  const ToolCall example{"call00001", "the tool's name", R"({"a parameter": "its value"})"};
  text += "</tools>\n\nTo call a tool, write a block like this one";
  text += is_blank(call.opener) ? ", and one more for each further call:\n" : ":\n";
  text += write_calls(call, {&example, 1}) + "\nThen end your turn.";
  if (has_own_results) return text;
  return text + " Each result will come back between <tool_response> and </tool_response>.";
}

/// Gives every call an id of nine letters and digits. A result with no id answers the earliest
/// call that has no answer yet.
void shorten_ids(Messages& messages) {
  const auto shortened = [](const std::string& id) {
    const auto is_alphanumeric = [](char byte) {
      return (byte >= '0' && byte <= '9') || ((byte | ' ') >= 'a' && (byte | ' ') <= 'z');
    };
    const bool fits = id.size() == 9 && std::all_of(id.begin(), id.end(), is_alphanumeric);
    return fits ? id : call_id(extend_hash(0, id), true);
  };
  int count = 0;
  std::deque<std::string> unanswered;
  for (Message& message : messages) {
    if (!message.tool_calls.empty()) unanswered.clear();
    for (ToolCall& call : message.tool_calls) {
      call.id = shortened(call.id.empty() ? format("unnamed {}", count++) : call.id);
      unanswered.push_back(call.id);
    }
    if (!is_result(message)) continue;
    if (!unanswered.empty()) {
      if (message.tool_call_id.empty()) message.tool_call_id = unanswered.front();
      unanswered.pop_front();
    }
    message.tool_call_id = shortened(message.tool_call_id);
  }
}

void write_calls_as_text(Message& message, const CallFormat& format) {
  if (message.tool_calls.empty()) return;
  for (ToolCall& call : message.tool_calls) call.arguments = arguments_object(call.arguments);
  join(message.content, write_calls(format, std::exchange(message.tool_calls, {})),
       is_blank(format.opener) ? "\n" : "");
}

/// For templates that would drop or refuse the calls of a message that has more in it.
Messages with_bare_calls(Messages messages, const Traits& traits) {
  Messages rewritten;
  for (Message& message : messages) {
    if (!message.tool_calls.empty() && !message.content.empty()) {
      if (!traits.keeps_calls_beside_content) {
        rewritten.push_back({"assistant", std::exchange(message.content, {})});
      } else if (!traits.keeps_calls_beside_content_and_reasoning && !message.reasoning.empty()) {
        join(message.reasoning, std::exchange(message.content, {}));
      }
    }
    rewritten.push_back(std::move(message));
  }
  return rewritten;
}

Messages with_results_as_text(Messages messages) {
  Messages rewritten;
  bool follows_result = false;
  for (Message& message : messages) {
    const bool was_result = std::exchange(follows_result, is_result(message));
    if (!is_result(message)) {
      rewritten.push_back(std::move(message));
      continue;
    }
    if (!was_result) rewritten.push_back({"user"});
    join(rewritten.back().content, format("<tool_response>\n{}\n</tool_response>", message.content),
         "\n");
  }
  return rewritten;
}

/// Gives each call a turn of its own, followed by its result.
Messages with_single_calls(Messages messages) {
  Messages rewritten;
  for (auto next = messages.begin(); next != messages.end();) {
    Message turn = std::move(*next++);
    if (turn.tool_calls.size() < 2) {
      rewritten.push_back(std::move(turn));
      continue;
    }
    // Results with equal ids, or none, stay in order.
    std::multimap<std::string, Message> results;
    for (; next != messages.end() && is_result(*next); ++next) {
      results.emplace(next->tool_call_id, *next);
    }
    for (const ToolCall& call : std::exchange(turn.tool_calls, {})) {
      turn.tool_calls = {call};
      rewritten.push_back(std::exchange(turn, {"assistant"}));
      auto result = results.lower_bound(call.id);
      if (result == results.end() || result->first != call.id) result = results.lower_bound("");
      if (result != results.end() && (result->first == call.id || result->first.empty())) {
        rewritten.push_back(std::move(results.extract(result).mapped()));
      }
    }
    for (auto& [id, result] : results) rewritten.push_back(std::move(result));
  }
  return rewritten;
}

/// Moves each later system message into the user's turn beside it, which keeps its place and the
/// cached prompt before it. Among calls and results there is no such turn, so it joins the first.
Messages with_one_system(Messages messages) {
  Messages rewritten;
  const bool had_first = !messages.empty() && is_system(messages[0]);
  std::string first;
  for (auto next = messages.begin(); next != messages.end();) {
    if (!is_system(*next)) {
      rewritten.push_back(std::move(*next++));
      continue;
    }
    std::string text;
    for (; next != messages.end() && is_system(*next); ++next) join(text, next->content);
    const Message* previous = rewritten.empty() ? nullptr : &rewritten.back();
    if (previous != nullptr && is_user(*previous)) {
      join(rewritten.back().content, text);
    } else if (previous != nullptr && next != messages.end() && is_user(*next)) {
      prepend(next->content, std::move(text));
    } else if (previous != nullptr && !is_result(*previous) && previous->tool_calls.empty()) {
      rewritten.push_back({"user", std::move(text)});
    } else {
      join(first, text);
    }
  }
  if (had_first || !first.empty()) add_to_system(rewritten, first);
  return rewritten;
}

/// Moves the one system message into the first or the last user's turn.
void fold_system(Messages& messages, bool into_last) {
  if (messages.empty() || !is_system(messages[0])) return;
  Message* user = nullptr;
  for (size_t index = 1; index < messages.size() && (into_last || index == 1); ++index) {
    if (is_user(messages[index])) user = &messages[index];
  }
  if (user == nullptr) {
    messages[0].role = "user";
    return;
  }
  prepend(user->content, std::move(messages[0].content));
  messages.erase(messages.begin());
}

/// Joins neighbours of one role, and puts an empty turn where a user's or an assistant's is
/// missing. As in Mistral's templates, calls and results do not count.
Messages with_alternation(Messages messages) {
  Messages rewritten;
  std::string last_role = "assistant";
  for (Message& message : messages) {
    const bool is_assistant = message.role == "assistant" && message.tool_calls.empty();
    if (is_user(message) || is_assistant) {
      if (std::exchange(last_role, message.role) == message.role) {
        Message* previous = rewritten.empty() ? nullptr : &rewritten.back();
        if (previous != nullptr && previous->role == message.role && previous->tool_calls.empty()) {
          join(previous->content, message.content);
          join(previous->reasoning, message.reasoning);
          continue;
        }
        rewritten.push_back({is_assistant ? "user" : "assistant"});
      }
    }
    rewritten.push_back(std::move(message));
  }
  return rewritten;
}

}  // namespace

void name_ids(Messages& messages) {
  int count = 0;
  std::map<std::string, std::string> renamed;
  for (Message& message : messages) {
    for (ToolCall& call : message.tool_calls) {
      const std::string id = format("functions.{}:{}", call.name, count++);
      renamed[std::exchange(call.id, id)] = id;
    }
    if (const auto id = renamed.find(message.tool_call_id);
        is_result(message) && id != renamed.end()) {
      message.tool_call_id = id->second;
    }
  }
}

Messages fit_history(Messages messages, const Traits& traits, const Json* tools,
                     bool tool_fallback) {
  for (Message& message : messages) {
    if (message.role == "developer") message.role = "system";
  }

  const bool is_fallback = tool_fallback && !traits.format.call;
  const CallFormat& call = traits.format.call ? *traits.format.call : hermes_format();
  if (tools != nullptr && (is_fallback || (tool_fallback && !traits.lists_tools))) {
    add_to_system(messages, tool_instructions(*tools, call, !is_fallback && traits.keeps_results));
  }
  if (traits.needs_short_ids) shorten_ids(messages);
  if (traits.needs_named_ids) name_ids(messages);
  if (is_fallback || !traits.keeps_calls) {
    for (Message& message : messages) write_calls_as_text(message, call);
  }
  messages = with_bare_calls(std::move(messages), traits);
  if (!traits.keeps_parallel_calls) messages = with_single_calls(std::move(messages));
  if (is_fallback || !traits.keeps_results) messages = with_results_as_text(std::move(messages));

  if (!traits.keeps_late_system) messages = with_one_system(std::move(messages));
  if (!traits.keeps_system) {
    fold_system(messages, false);
  } else if (traits.needs_final_user_for_system && !messages.empty() && !is_user(messages.back())) {
    fold_system(messages, true);
  }
  if (traits.needs_alternation) messages = with_alternation(std::move(messages));
  return messages;
}

}  // namespace suri::chat
