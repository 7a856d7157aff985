#pragma once

// Each reads the body of one tool call, a byte at a time.

#include <cstdint>
#include <string>
#include <variant>

#include "text/chat/json_scanner.h"
#include "text/chat/syntax.h"

namespace suri::chat {

enum class CallStep : uint8_t { more, done, broken };

/// What a reader has found so far.
struct CallText {
  std::string name;
  /// New JSON, which the reader's owner takes away once there is a name.
  std::string arguments;
  /// Whether the last byte belongs to arguments that are still to come.
  bool is_holding = false;
};

/// An object with a name and arguments, in either order.
class JsonCallReader {
 public:
  CallStep push(char byte, const ReplySyntax& syntax, CallText& call);

 private:
  enum class State : uint8_t { start, before_key, key, colon, value, after_value };
  enum class Member : uint8_t { name, arguments, other };

  CallStep push_key(char byte, const ReplySyntax& syntax, const CallText& call);
  CallStep push_value(char byte, const ReplySyntax& syntax, CallText& call);
  bool end_value(const ReplySyntax& syntax, CallText& call);

  State state_ = State::start;
  Member member_ = Member::other;
  bool is_in_list_ = false;
  bool has_arguments_ = false;
  bool is_streaming_ = false;
  JsonScanner scanner_;
  /// A key, or a value that is not being streamed.
  std::string json_;
};

/// A name, perhaps an id, and then the arguments.
class NamedCallReader {
 public:
  CallStep push(char byte, const ReplySyntax& syntax, CallText& call);

 private:
  std::string header_;
  JsonScanner scanner_;
};

/// Parameters between tags, which become JSON of the types that the tool's schema gives.
class XmlCallReader {
 public:
  CallStep push(char byte, const ReplySyntax& syntax, CallText& call);

 private:
  CallStep end_tag(const ReplySyntax& syntax, CallText& call);
  void push_value(char byte, const ReplySyntax& syntax, CallText& call);
  std::string typed_value(const ReplySyntax& syntax) const;

  /// A tag in progress. In a value, the bytes that may begin its end.
  std::string tag_;
  bool is_in_value_ = false;
  bool is_at_value_start_ = false;
  bool has_parameters_ = false;
  Types types_ = kAnyType;
  /// Text is streamed. Any other value collects until its type can be told.
  bool is_text_ = false;
  std::string key_;
  std::string value_;
};

using CallReader = std::variant<JsonCallReader, NamedCallReader, XmlCallReader>;

CallReader make_call_reader(CallBody body);

}  // namespace suri::chat
