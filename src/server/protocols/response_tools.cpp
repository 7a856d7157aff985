#include "server/protocols/response_tools.h"

#include <optional>

#include "base/format.h"
#include "server/protocols/chat_fields.h"

namespace suri::server {
namespace {

/// Each of a namespace's tools repeats its name.
constexpr size_t kMaxNamespaceBytes = 128;

constexpr std::string_view kSearchFunction = "tool_search";

using ToolType = ResponseTools::Type;

struct OfferedTool {
  std::string_view name() const {
    return type == ToolType::search ? kSearchFunction : definition["name"].text();
  }

  bool has_pattern() const {
    return type == ToolType::custom && definition["format"]["syntax"].text_or("") == "regex";
  }

  Field definition;
  ToolType type = ToolType::function;
  std::string_view space;
  /// The namespace's description, which only its first tool carries.
  std::string_view preface;
};

std::string qualified_name(std::string_view space, std::string_view name) {
  return space.empty() ? std::string(name) : format("{}.{}", space, name);
}

/// The type of a tool that may be in a namespace, or be named by `tool_choice`.
std::optional<ToolType> named_tool_type(const Field& tool) {
  const std::string_view type = tool["type"].text();
  if (type == "custom") return ToolType::custom;
  return type == "function" ? std::optional(ToolType::function) : std::nullopt;
}

void add_namespace(const Field& space, std::vector<OfferedTool>& offered) {
  const Field name = space["name"];
  if (name.text().size() > kMaxNamespaceBytes) {
    name.reject(format("at most {} bytes", kMaxNamespaceBytes));
  }
  std::string_view preface = space["description"].text_or("");
  for (const Field& tool : space["tools"]) {
    const std::optional<ToolType> type = named_tool_type(tool);
    if (!type) tool["type"].reject(R"("function" or "custom")");
    offered.push_back({tool, *type, name.text(), std::exchange(preface, {})});
  }
}

/// False for a tool that only OpenAI's own service has.
bool add_tool(const Field& tool, std::vector<OfferedTool>& offered) {
  const std::string_view kind = tool["type"].text();
  if (const std::optional<ToolType> type = named_tool_type(tool)) {
    offered.push_back({tool, *type});
  } else if (kind == "namespace") {
    add_namespace(tool, offered);
  } else if (kind == "tool_search" && tool["execution"].text_or("server") == "client") {
    offered.push_back({tool, ToolType::search});
  } else {
    return false;
  }
  return true;
}

/// Adds the tools that items of `input` bring. One that comes again takes its earlier place.
void add_tools_of_items(const Field& input, std::vector<OfferedTool>& offered,
                        std::vector<Field>& hosted) {
  std::vector<OfferedTool> brought;
  for (const Field& item : input) {
    const std::string_view type = item["type"].text_or("message");
    if (type != "additional_tools" && type != "tool_search_output") continue;
    for (const Field& tool : item["tools"]) {
      if (!add_tool(tool, brought)) hosted.push_back(tool);
    }
  }
  std::map<std::pair<std::string_view, std::string_view>, size_t> places;
  for (size_t i = 0; i < offered.size(); ++i) places[{offered[i].space, offered[i].name()}] = i;
  for (const OfferedTool& tool : brought) {
    const auto [place, is_new] = places.insert({{tool.space, tool.name()}, offered.size()});
    if (is_new) offered.emplace_back();
    offered[place->second] = tool;
  }
}

/// The model is shown the input's grammar. Only a regular expression can also be enforced.
std::string custom_tool_schema(const Field& format, bool is_enforced) {
  JsonText input = JsonText::object({{"type", "string"}});
  if (const std::string_view type = format["type"].text_or("text"); type == "grammar") {
    const std::string_view syntax = format["syntax"].text();
    const std::string_view definition = format["definition"].text();
    if (is_enforced) {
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

std::string as_function(const OfferedTool& tool, std::string_view name,
                        ResponseTools::Patterns patterns) {
  const Field& definition = tool.definition;
  std::string description;
  if (!tool.space.empty()) {
    description = format("(In {}{}{})", tool.space, tool.preface.empty() ? "" : ": ", tool.preface);
  }
  append_text_part(description, definition["description"].text_or(""));
  if (tool.type == ToolType::custom) {
    const bool is_enforced = tool.has_pattern() && patterns == ResponseTools::Patterns::enforced;
    return function_tool(name, description, custom_tool_schema(definition["format"], is_enforced),
                         is_enforced);
  }
  return function_tool(name, description, read_tool_schema(definition["parameters"]),
                       definition["strict"].flag_or(false));
}

}  // namespace

ResponseTools::ResponseTools(const Field& body, Patterns patterns) {
  std::vector<OfferedTool> offered;
  std::vector<Field> hosted;
  for (const Field& tool : body["tools"]) {
    if (add_tool(tool, offered)) {
      listing_.push(JsonText::verbatim(tool.object_text()));
    } else {
      hosted.push_back(tool);
    }
  }
  if (const Field input = body["input"]; input.is_list())
    add_tools_of_items(input, offered, hosted);
  check_hosted_tools(hosted, offered.size());

  std::map<std::string_view, int> namesakes;
  for (const OfferedTool& tool : offered) ++namesakes[tool.name()];
  for (const OfferedTool& tool : offered) {
    const std::string name(tool.name());
    const std::string qualified = qualified_name(tool.space, name);
    const std::string& function = namesakes[name] == 1 ? name : qualified;
    const Identity identity{std::string(tool.space), name, tool.type};
    functions_.push_back(as_function(tool, function, patterns));
    has_patterns_ = has_patterns_ || tool.has_pattern();
    by_function_[function] = identity;
    // A model may add the namespace by itself.
    by_function_.emplace(qualified, identity);
  }
}

void ResponseTools::offer(const Field& body, ChatRequest& conversation) const {
  conversation.tools = functions_;
  conversation.parallel_tool_calls = body["parallel_tool_calls"].flag_or(true);
  const Field choice = body["tool_choice"];
  if (choice.is_object() && choice["name"] && (!choice["type"] || named_tool_type(choice))) {
    conversation.tool_choice = ToolChoice::named;
    conversation.tool_name = function_name(choice["namespace"].text_or(""), choice["name"].text());
  } else {
    read_tool_choice(choice, conversation);
  }
}

ToolCall ResponseTools::read_call(const Field& item) const {
  std::string id(item["call_id"].text());
  const std::string_view type = item["type"].text();
  if (type == "tool_search_call") {
    return {std::move(id), std::string(kSearchFunction), item["arguments"].object_text()};
  }
  return {std::move(id), function_name(item["namespace"].text_or(""), item["name"].text()),
          type == "custom_tool_call" ? JsonText::object({{"input", item["input"].text()}}).str()
                                     : std::string(item["arguments"].text_or("{}"))};
}

JsonText ResponseTools::call_item(JsonText fields, const ChatDelta& call, bool is_finished) const {
  const Identity tool = identify(call.name);
  fields.set("call_id", call.id);
  if (tool.type == Type::search) {
    // Written anew, since a model's line breaks would split the event.
    const bool is_whole = is_finished && !call.is_broken && is_json_object(call.text);
    const std::string arguments = is_whole ? Field::parse(call.text).object_text() : "{}";
    fields.set("type", "tool_search_call").set("execution", "client");
    return fields.set("arguments", JsonText::verbatim(arguments));
  }
  fields.set("name", tool.name);
  if (!tool.space.empty()) fields.set("namespace", tool.space);
  if (tool.type == Type::custom) {
    fields.set("type", "custom_tool_call");
    return fields.set("input", is_finished ? custom_input(call) : "");
  }
  return fields.set("type", "function_call").set("arguments", call.text);
}

std::string ResponseTools::describe_found(const Field& tools) const {
  std::vector<OfferedTool> found;
  for (const Field& tool : tools) add_tool(tool, found);
  std::string text;
  for (const OfferedTool& tool : found) {
    append_text_part(text, loaded_tool_text(function_name(tool.space, tool.name())));
  }
  return found.empty() ? "No tools were found." : text;
}

ResponseTools::Identity ResponseTools::identify(const std::string& function) const {
  const auto known = by_function_.find(function);
  return known != by_function_.end() ? known->second : Identity{.name = function};
}

std::string ResponseTools::function_name(std::string_view space, std::string_view name) const {
  const std::string bare(name);
  return identify(bare).space == space ? bare : qualified_name(space, name);
}

std::string loaded_tool_text(std::string_view name) {
  return format("The tool {} can now be called.", name);
}

std::string custom_input(const ChatDelta& call) {
  const std::string& arguments = call.text;
  // Half of a command must not pass for a whole one.
  if (call.is_broken || !is_json_object(arguments)) return arguments;
  const Field input = Field::parse(arguments)["input"];
  return input.is_text() ? std::string(input.text()) : arguments;
}

}  // namespace suri::server
