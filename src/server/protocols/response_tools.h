#pragma once

#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "server/http/field.h"
#include "server/http/json_text.h"
#include "suri/chat.h"

namespace suri::server {

/// The tools of a request to /v1/responses. A model knows only a flat list of functions, so the
/// tools of a namespace join that list, as do those that the input brings. A custom tool becomes a
/// function of one string, and a client's search for tools becomes the function `tool_search`.
class ResponseTools {
 public:
  enum class Type { function, custom, search };
  /// What is done with the regular expressions of custom tools.
  enum class Patterns { enforced, shown };

  /// A tool as the client knows it.
  struct Identity {
    /// Empty for none.
    std::string space;
    std::string name;
    Type type = Type::function;
  };

  ResponseTools(const Field& body, Patterns patterns);

  /// Gives `conversation` the functions and the request's `tool_choice`.
  void offer(const Field& body, ChatRequest& conversation) const;
  /// The item of a call, as the model would have written it.
  ToolCall read_call(const Field& item) const;
  /// Adds the model's `call` to the `fields` of its item.
  JsonText call_item(JsonText fields, const ChatDelta& call, bool is_finished) const;
  /// What the model is told of the `tools` that a search found.
  std::string describe_found(const Field& tools) const;
  /// The tool that the model means by `function`.
  Identity identify(const std::string& function) const;
  /// The request's tools that the model is shown.
  const JsonText& listing() const { return listing_; }
  bool has_patterns() const { return has_patterns_; }

 private:
  /// The name under which the model knows a tool.
  std::string function_name(std::string_view space, std::string_view name) const;

  std::vector<std::string> functions_;
  std::map<std::string, Identity> by_function_;
  JsonText listing_ = JsonText::list();
  bool has_patterns_ = false;
};

/// Tells the model that a search found a tool, whose definition is then among the others.
std::string loaded_tool_text(std::string_view name);

/// A custom tool's input, from the arguments of its function. Arguments that hold none, as those of
/// an unfinished call, are returned as they are.
std::string custom_input(const ChatDelta& call);

}  // namespace suri::server
