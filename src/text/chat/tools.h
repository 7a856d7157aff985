#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/json_text.h"

namespace suri::chat {

/// A set of JSON's types.
using Types = uint8_t;
constexpr Types kNull = 1, kBoolean = 2, kNumber = 4, kString = 8, kArray = 16, kObject = 32;
constexpr Types kAnyType = 63;

struct Parameter {
  Types types = kAnyType;
  /// Whether the schema allows any string or a list of them, so that a grammar can enforce it on
  /// text without quotes.
  bool is_text = false;
};

struct Tool {
  /// Its place in `Tools::definitions`.
  size_t index = 0;
  /// For the arguments.
  std::string schema;
  std::map<std::string, Parameter, std::less<>> parameters;
  /// Its calls must satisfy the schema even when the model is free not to call it.
  bool is_strict = false;
  /// Whether the schema invites arguments that are not among `parameters`.
  bool is_open = false;
};

struct Tools {
  /// A list in the order given, each as {"type": "function", "function": {...}} with no null
  /// member. Null if there are none.
  std::shared_ptr<const Json> definitions;
  std::map<std::string, Tool, std::less<>> by_name;
};

/// Reads `ChatRequest::tools`. Throws `Error`, naming the tool, if one is malformed.
Tools read_tools(std::span<const std::string> definitions);

/// Whether every format can write the name as it is.
bool is_tool_name(std::string_view name);

struct ParameterSchema {
  enum class Shape : uint8_t {
    /// Any that `schema`, which stands alone, allows.
    json,
    /// One of `choices`, or any string if there are none.
    text,
    boolean,
    /// Of the one in `parts`.
    list,
    /// With the members in `parts`.
    record,
  };

  std::string name;
  bool is_required = false;
  Shape shape = Shape::json;
  std::string schema;
  std::vector<std::string> choices;
  std::vector<ParameterSchema> parts;
};

/// A tool's schema as one for each parameter, in order. Plain lists and records are split too, down
/// to `depth` levels. Throws `Error` if the schema ties parameters together.
std::vector<ParameterSchema> split_schema(const Tools& tools, const Tool& tool, int depth);

}  // namespace suri::chat
