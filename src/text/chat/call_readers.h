#pragma once

// Each reads the rest of one tool call, after the marker that began it.

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <variant>

#include "text/chat/json_scanner.h"
#include "text/chat/syntax.h"

namespace suri::chat {

/// What a reader has found so far.
struct CallText {
  std::string name;
  /// New JSON, which the reader's owner takes away once there is a name.
  std::string arguments;
};

struct CallStep {
  enum class Result : uint8_t { waits, more, done, broken };

  Result result;
  /// The bytes that were read.
  size_t size = 0;
};

// A reader has three methods:
// - `read` takes the start of `text`, or waits for more unless it is `at_end`.
// - `finish` says whether a reply that ends here lacks only closing marks, and then adds them.
// - `interruption` is as in `JsonScanner`, or nothing if the arguments are complete.

/// Arguments in brackets: JSON, or code.
class BracketReader {
 public:
  BracketReader() = default;
  explicit BracketReader(const ArgumentFormat& format);

  CallStep read(std::string_view text, bool at_end, CallText& call);
  bool finish(CallText& call) { return scanner_.finish(call.arguments); }
  std::optional<std::string> interruption() const { return scanner_.interruption(); }

 private:
  /// Empty unless strings are quoted with a tag.
  std::string_view raw_quote_;
  bool is_code_ = false;
  JsonScanner scanner_;
};

/// A JSON object with a name and arguments, in either order.
class ObjectReader {
 public:
  ObjectReader(const ReplySyntax& syntax, bool needs_offered_name)
      : syntax_(&syntax), needs_offered_name_(needs_offered_name) {}

  CallStep read(std::string_view text, bool at_end, CallText& call);
  bool finish(CallText& call);
  std::optional<std::string> interruption() const;

 private:
  enum class State : uint8_t { start, before_key, key, colon, value, arguments, after_value };
  enum class Member : uint8_t { name, arguments, other };

  CallStep read_punctuation(char byte, CallText& call);
  bool end_key(const CallText& call);
  bool end_value(CallText& call);

  const ReplySyntax* syntax_;
  bool needs_offered_name_;
  State state_ = State::start;
  Member member_ = Member::other;
  bool has_arguments_ = false;
  BracketReader arguments_;
  /// For a key, or a value that is not being streamed.
  JsonScanner scanner_;
  std::string json_;
};

/// Arguments between tags, which become JSON of the types that the tool's schema gives.
class TagReader {
 public:
  explicit TagReader(const ReplySyntax& syntax);

  CallStep read(std::string_view text, bool at_end, CallText& call);
  bool finish(CallText& call);
  std::optional<std::string> interruption() const;

 private:
  CallStep read_value(std::string_view text, bool at_end, CallText& call);
  bool is_new_parameter(std::string_view key, const CallText& call) const;
  void begin_value(const Filling& filling, CallText& call);
  void end_value(CallText& call);
  std::string typed_value() const;

  const ReplySyntax* syntax_;
  const ArgumentFormat* format_;
  /// What follows a last value that the model did not close: the reply's end, or another call.
  Markup reply_end_;
  Markup next_call_;

  bool is_begun_ = false;
  bool has_members_ = false;
  bool is_in_value_ = false;
  /// What is left of the spaces that belong to the tag before a value.
  std::string padding_;
  /// Text is streamed, but for its last spaces. Any other value waits until its type can be told.
  bool is_text_ = false;
  /// Whether the value is sure to be JSON, even if it is a string.
  bool is_json_ = false;
  bool is_enforced_ = false;
  /// Under a grammar, a tag inside one of a JSON value's strings is only text.
  JsonScanner enforced_json_;
  bool is_json_done_ = false;
  Types types_ = kAnyType;
  std::set<std::string, std::less<>> seen_keys_;
  std::string key_;
  std::string value_;
};

using CallReader = std::variant<BracketReader, ObjectReader, TagReader>;

/// `syntax` must outlive the reader.
CallReader make_call_reader(const ReplySyntax& syntax, const Marker& marker);

}  // namespace suri::chat
