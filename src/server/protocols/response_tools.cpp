#include "server/protocols/response_tools.h"

#include "base/format.h"
#include "server/protocols/chat_fields.h"

namespace suri::server {
namespace {

/// Each of a namespace's tools repeats its name.
constexpr size_t kMaxNamespaceBytes = 128;

struct OfferedTool {
  Field definition;
  std::string_view space;
  /// The namespace's description, which only its first tool carries.
  std::string_view preface;
};

std::string qualified_name(std::string_view space, std::string_view name) {
  return space.empty() ? std::string(name) : format("{}.{}", space, name);
}

bool is_custom_tool(const Field& tool) { return tool["type"].text() == "custom"; }

bool is_callable_tool(const Field& tool) {
  return is_custom_tool(tool) || tool["type"].text() == "function";
}

void add_namespace(const Field& space, std::vector<OfferedTool>& offered) {
  const Field name = space["name"];
  if (name.text().size() > kMaxNamespaceBytes) {
    name.reject(format("at most {} bytes", kMaxNamespaceBytes));
  }
  std::string_view preface = space["description"].text_or("");
  for (const Field& tool : space["tools"]) {
    if (!is_callable_tool(tool)) tool["type"].reject(R"("function" or "custom")");
    offered.push_back({tool, name.text(), std::exchange(preface, {})});
  }
}

/// The model is shown the input's grammar. Only a regular expression can also be enforced.
std::string custom_tool_schema(const Field& format) {
  JsonText input = JsonText::object({{"type", "string"}});
  if (const std::string_view type = format["type"].text_or("text"); type == "grammar") {
    const std::string_view syntax = format["syntax"].text();
    const std::string_view definition = format["definition"].text();
    if (syntax == "regex") {
      input.set("pattern", suri::format("^(?:{})$", definition));
    } else {
      input.set("description", suri::format("Text in this {} grammar:\n{}", syntax, definition));
    }
  } else if (type != "text") {
    format["type"].reject(R"("text" or "grammar")");
  }
  return JsonText::object({{"type", "object"},
                           {"properties", JsonText::object({{"input", input}})},
                           {"required", JsonText::list_of("input")}})
      .str();
}

std::string as_function(const OfferedTool& tool, std::string_view name) {
  const Field& definition = tool.definition;
  std::string description;
  if (!tool.space.empty()) {
    description = format("(In {}{}{})", tool.space, tool.preface.empty() ? "" : ": ", tool.preface);
  }
  append_text_part(description, definition["description"].text_or(""));
  if (is_custom_tool(definition)) {
    return function_tool(name, description, custom_tool_schema(definition["format"]),
                         definition["format"]["syntax"].text_or("") == "regex");
  }
  return function_tool(name, description, read_tool_schema(definition["parameters"]),
                       definition["strict"].flag_or(false));
}

}  // namespace

ResponseTools::ResponseTools(const Field& body) {
  std::vector<OfferedTool> offered;
  std::vector<Field> hosted;
  for (const Field& tool : body["tools"]) {
    if (is_callable_tool(tool)) {
      offered.push_back({tool});
    } else if (tool["type"].text() == "namespace") {
      add_namespace(tool, offered);
    } else {
      hosted.push_back(tool);
      continue;
    }
    listing_.push(JsonText::verbatim(tool.object_text()));
  }
  check_hosted_tools(hosted, offered.size());

  std::map<std::string_view, int> namesakes;
  for (const OfferedTool& tool : offered) ++namesakes[tool.definition["name"].text()];
  for (const OfferedTool& tool : offered) {
    const std::string name(tool.definition["name"].text());
    const std::string qualified = qualified_name(tool.space, name);
    const std::string& function = namesakes[name] == 1 ? name : qualified;
    const Identity identity{std::string(tool.space), name, is_custom_tool(tool.definition)};
    functions_.push_back(as_function(tool, function));
    by_function_[function] = identity;
    // A model may add the namespace by itself.
    by_function_.emplace(qualified, identity);
  }
}

void ResponseTools::offer(const Field& body, ChatRequest& conversation) const {
  conversation.tools = functions_;
  conversation.parallel_tool_calls = body["parallel_tool_calls"].flag_or(true);
  const Field choice = body["tool_choice"];
  if (choice.is_object() && choice["name"] && (!choice["type"] || is_callable_tool(choice))) {
    conversation.tool_choice = ToolChoice::named;
    conversation.tool_name = function_name(choice);
  } else {
    read_tool_choice(choice, conversation);
  }
}

ToolCall ResponseTools::read_call(const Field& item) const {
  const bool custom = item["type"].text() == "custom_tool_call";
  return {std::string(item["call_id"].text()), function_name(item),
          custom ? JsonText::object({{"input", item["input"].text()}}).str()
                 : std::string(item["arguments"].text_or("{}"))};
}

ResponseTools::Identity ResponseTools::identify(const std::string& function) const {
  const auto known = by_function_.find(function);
  return known != by_function_.end() ? known->second : Identity{.name = function};
}

std::string ResponseTools::function_name(const Field& item) const {
  const std::string name(item["name"].text());
  const std::string_view space = item["namespace"].text_or("");
  return identify(name).space == space ? name : qualified_name(space, name);
}

std::string custom_input(const std::string& arguments) {
  if (!is_json_object(arguments)) return arguments;
  const Field input = Field::parse(arguments)["input"];
  return input.is_text() ? std::string(input.text()) : arguments;
}

}  // namespace suri::server
