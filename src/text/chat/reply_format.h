#pragma once

// How a model writes a reply. The parser and the grammar both follow this one description.

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "suri/conversation.h"
#include "text/chat/markup.h"

namespace suri::chat {

enum class Notation : uint8_t {
  /// {"cups": 2}
  json,
  /// (cups=2) or {cups:2}
  code,
  /// <parameter=cups>2</parameter>
  tags,
};

constexpr std::string_view kCdataOpener = "<![CDATA[";
constexpr std::string_view kCdataCloser = "]]>";

struct ArgumentFormat {
  Notation notation = Notation::json;

  /// Unless there are tags: what stands around the arguments.
  std::string brackets = "{}";
  /// In code: what follows a key, and what stands around a string.
  std::string assignment;
  std::string quote;

  /// With tags, each argument is `before_value`, which holds the key, then its value, then
  /// `after_value`.
  Markup before_value;
  Markup after_value;
  Markup separator;
  /// The words that fill `kTypeHole`, for a string and for any other value.
  std::string text_type;
  std::vector<std::string> other_types;
  /// Whether a string too is written as JSON, with quotes.
  bool has_json_values = false;
  /// Whether a string may be wrapped as XML's character data.
  bool has_cdata = false;

  /// Whether the quote is a tag. A string then has no escapes.
  bool has_raw_strings() const { return quote.size() > 1; }
};

/// Calls are written as: opener, head, arguments, tail, separator, head, arguments, tail, closer.
struct CallFormat {
  Markup opener;
  /// The template's own head is the first. Models write the others too.
  std::vector<Markup> heads;
  ArgumentFormat arguments;
  Markup tail;
  /// Absent if a reply has at most one call.
  std::optional<Markup> separator;
  Markup closer;

  /// Where the name and arguments are members of one JSON object, which models write in any order:
  /// the key of the name, the key of the arguments, and then any other keys.
  std::vector<std::string> object_keys;
};

struct ThoughtFormat {
  Markup opener;
  Markup closer;
};

struct ReplyFormat {
  /// A template that shows no reasoning gets <think>, since fine-tuned models write it anyway.
  ThoughtFormat thought;
  bool shows_thought = false;
  /// Around the content. Most models write neither.
  std::vector<Markup> answer_openers;
  Markup answer_closer;
  /// Absent if the template has no calls, or has a format that we cannot read.
  std::optional<CallFormat> call;
};

/// <tool_call>{"name": "f", "arguments": {}}</tool_call>, for a model with no format of its own.
const CallFormat& hermes_format();

/// The format of a template that writes no reasoning itself, from what its source mentions.
ReplyFormat mentioned_thought(std::string_view source);
/// The same for calls. `prompt` is one that lists tools.
std::optional<CallFormat> mentioned_calls(std::string_view source, std::string_view prompt);
/// Adds what models are known to write although their templates do not.
void add_known_variants(ReplyFormat& format);

/// The calls as the model would write them. Their arguments are JSON objects.
std::string write_calls(const CallFormat& format, std::span<const ToolCall> calls);

/// All the markup of reasoning and answers, and of `call` unless it is null.
Markup all_markup(const ReplyFormat& format, const CallFormat* call);

}  // namespace suri::chat
