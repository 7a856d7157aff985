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
/// tools of a namespace join that list, and a custom tool becomes a function of one string.
class ResponseTools {
 public:
  /// A tool as the client knows it.
  struct Identity {
    /// Empty for none.
    std::string space;
    std::string name;
    bool custom = false;
  };

  explicit ResponseTools(const Field& body);

  /// Gives `conversation` the functions and the request's `tool_choice`.
  void offer(const Field& body, ChatRequest& conversation) const;
  /// A `function_call` or `custom_tool_call` item, as the model would have written it.
  ToolCall read_call(const Field& item) const;
  /// The tool that the model means by `function`.
  Identity identify(const std::string& function) const;
  /// The request's tools that the model is shown.
  const JsonText& listing() const { return listing_; }

 private:
  /// The name under which the model knows the tool that `item` names.
  std::string function_name(const Field& item) const;

  std::vector<std::string> functions_;
  std::map<std::string, Identity> by_function_;
  JsonText listing_ = JsonText::list();
};

/// A custom tool's input, from the arguments of its function. Arguments that hold none, as those of
/// an unfinished call, are returned as they are.
std::string custom_input(const std::string& arguments);

}  // namespace suri::server
