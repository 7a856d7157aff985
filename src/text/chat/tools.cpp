#include "text/chat/tools.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "base/error.h"
#include "text/chat/json_text.h"

namespace suri::chat {
namespace {

constexpr size_t kMaxNameBytes = 256;
/// The subschemas visited to find one parameter's types. References may be cyclic.
constexpr int kMaxVisits = 64;
/// Each parameter with a reference takes a copy of the whole schema.
constexpr size_t kMaxSplitBytes = 16 << 20;

bool is_one_of(std::string_view word, std::initializer_list<std::string_view> words) {
  return std::find(words.begin(), words.end(), word) != words.end();
}

bool is_annotation(std::string_view keyword) {
  return keyword.starts_with("x-") ||
         is_one_of(keyword, {"title", "description", "default", "examples", "deprecated",
                             "readOnly", "writeOnly", "$comment", "$schema", "$id"});
}

// These read a value of another type as an empty one.

const Json::object_t& members(const Json& json) {
  static const Json::object_t none;
  return json.is_object() ? json.get_ref<const Json::object_t&>() : none;
}

std::span<const Json> items(const Json& json) {
  if (!json.is_array()) return {};
  return json.get_ref<const Json::array_t&>();
}

std::string_view text(const Json& json) {
  if (!json.is_string()) return {};
  return json.get_ref<const std::string&>();
}

const Json& member(const Json& json, std::string_view key) {
  static const Json null;
  for (const auto& [name, value] : members(json)) {
    if (name == key) return value;
  }
  return null;
}

Types named_type(std::string_view name) {
  if (name == "null") return kNull;
  if (name == "boolean") return kBoolean;
  if (name == "number" || name == "integer") return kNumber;
  if (name == "string") return kString;
  if (name == "array") return kArray;
  return name == "object" ? kObject : kAnyType;
}

/// Null unless the reference is a path of plain keys.
const Json& resolve(std::string_view reference, const Json& root) {
  const Json* target = &root;
  for (size_t slash = reference.find('/'); slash != std::string_view::npos;) {
    const size_t start = slash + 1;
    slash = reference.find('/', start);
    target = &member(*target, reference.substr(start, slash - start));
  }
  return *target;
}

/// Every type that the schema may allow.
Types find_types(const Json& schema, const Json& root, int& visits) {
  if (++visits > kMaxVisits) return kAnyType;
  Types types = kAnyType;
  for (const auto& [keyword, value] : members(schema)) {
    const bool is_list = value.is_array() && keyword != "const";
    const std::span<const Json> list = is_list ? items(value) : std::span(&value, 1);
    Types allowed = 0;
    if (keyword == "type") {
      for (const Json& name : list) allowed |= named_type(text(name));
    } else if (keyword == "enum" || keyword == "const") {
      for (const Json& choice : list) allowed |= named_type(choice.type_name());
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      for (const Json& option : list) allowed |= find_types(option, root, visits);
    } else if (keyword == "allOf") {
      for (const Json& part : list) types &= find_types(part, root, visits);
    } else if (keyword == "$ref") {
      allowed = find_types(resolve(text(value), root), root, visits);
    }
    if (allowed != 0) types &= allowed;
  }
  return types;
}

bool is_text(const Json& schema) {
  bool is_string = false;
  for (const auto& [keyword, value] : members(schema)) {
    if (is_annotation(keyword)) continue;
    const std::span<const Json> list = items(value);
    is_string = keyword == "enum" ? !list.empty() && std::all_of(list.begin(), list.end(),
                                                                 std::mem_fn(&Json::is_string))
                                  : keyword == "type" && text(value) == "string";
    if (!is_string) return false;
  }
  return is_string;
}

bool is_open(const Json& schema) {
  const Json& others = member(schema, "additionalProperties");
  return members(member(schema, "properties")).empty() || (!others.is_null() && others != false);
}

Tool read_tool(const Json& schema) {
  if (members(schema).empty()) {
    return {.schema = R"({"type":"object","properties":{},"additionalProperties":false})"};
  }
  // An id would change what references mean once `standalone_schema` has moved them.
  Json without_id = schema;
  without_id.erase("$id");
  Tool tool{.schema = print(without_id), .is_open = is_open(schema)};
  // Arguments are an object whether or not the schema says so.
  int root_visits = 0;
  if (member(schema, "type").is_null() && find_types(schema, schema, root_visits) != kObject) {
    tool.schema.insert(1, R"("type":"object",)");
  }
  for (const auto& [name, property] : members(member(schema, "properties"))) {
    int visits = 0;
    tool.parameters[name] = {find_types(property, schema, visits), is_text(property)};
  }
  return tool;
}

/// `schema`, which has no spaces, with its references leading into "#/$defs/tool".
std::string with_moved_references(std::string_view schema) {
  constexpr std::string_view kReference = R"("$ref":"#)";
  std::string moved;
  for (size_t at = 0; (at = schema.find(kReference)) != std::string_view::npos;) {
    moved.append(schema.substr(0, at)).append(kReference).append("/$defs/tool");
    schema.remove_prefix(at + kReference.size());
  }
  return moved.append(schema);
}

std::string standalone_schema(const Json& property, const Tool& tool) {
  std::string schema = print(property);
  const std::string moved = with_moved_references(schema);
  if (moved == schema) return schema;
  return format(R"({{"$ref":"#/$defs/parameter","$defs":{{"parameter":{},"tool":{}}}}})", moved,
                with_moved_references(tool.schema));
}

/// Null if the schema has only these and annotations.
const std::string* keyword_outside(const Json& schema,
                                   std::initializer_list<std::string_view> keywords) {
  for (const auto& [keyword, value] : members(schema)) {
    if (!is_annotation(keyword) && !is_one_of(keyword, keywords)) return &keyword;
  }
  return nullptr;
}

std::set<std::string_view> required_names(const Json& schema) {
  std::set<std::string_view> names;
  for (const Json& name : items(member(schema, "required"))) names.insert(text(name));
  return names;
}

std::optional<std::string_view> undescribed_requirement(const Json& schema) {
  std::set<std::string_view> names = required_names(schema);
  for (const auto& [name, property] : members(member(schema, "properties"))) names.erase(name);
  return names.empty() ? std::nullopt : std::optional(*names.begin());
}

struct Splitter {
  using Shape = ParameterSchema::Shape;

  std::vector<ParameterSchema> members_of(const Json& schema, int depth) {
    const std::set<std::string_view> required = required_names(schema);
    std::vector<ParameterSchema> parameters;
    for (const auto& [name, property] : members(member(schema, "properties"))) {
      const bool is_forbidden = property == false || member(property, "not") == Json::object();
      if (is_forbidden && !required.contains(name)) continue;
      ParameterSchema& parameter = parameters.emplace_back(value_of(property, depth));
      parameter.name = name;
      parameter.is_required = required.contains(name);
    }
    return parameters;
  }

  ParameterSchema value_of(const Json& schema, int depth) {
    const std::string_view type = text(member(schema, "type"));
    const auto has_only = [&](std::initializer_list<std::string_view> keywords) {
      return keyword_outside(schema, keywords) == nullptr;
    };
    if (is_text(schema)) {
      ParameterSchema value{.shape = Shape::text};
      for (const Json& choice : items(member(schema, "enum"))) {
        value.choices.emplace_back(text(choice));
      }
      return value;
    }
    if (type == "boolean" && has_only({"type"})) return {.shape = Shape::boolean};
    if (depth > 0 && type == "array" && has_only({"type", "items"}) &&
        member(schema, "items").is_object()) {
      return {.shape = Shape::list, .parts = {value_of(member(schema, "items"), depth - 1)}};
    }
    if (depth > 0 && type == "object" && !is_open(schema) && !undescribed_requirement(schema) &&
        has_only({"type", "properties", "required", "additionalProperties"})) {
      return {.shape = Shape::record, .parts = members_of(schema, depth - 1)};
    }
    ParameterSchema value{.schema = standalone_schema(schema, tool)};
    bytes += value.schema.size();
    if (bytes > kMaxSplitBytes) fail("the schema has too many parameters with references");
    return value;
  }

  const Tool& tool;
  size_t bytes = 0;
};

}  // namespace

bool is_tool_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameBytes &&
         name.find_first_of("\"\\<>[]{}") == std::string_view::npos &&
         std::none_of(name.begin(), name.end(), [](uint8_t byte) { return byte < ' '; });
}

Tools read_tools(std::span<const std::string> definitions) {
  Tools tools;
  const auto list = std::make_shared<Json>(Json::array());
  for (const std::string& source : definitions) {
    const std::string what = format("tools[{}]", list->size());
    Json definition = parse_object(source, what);
    if (const Json& type = member(definition, "type");
        !type.is_null() && text(type) != "function") {
      fail("{} must have the type \"function\"", what);
    }
    const bool is_wrapped = member(definition, "function").is_object();
    const Json& function = is_wrapped ? member(definition, "function") : definition;
    const std::string_view name = text(member(function, "name"));
    if (!is_tool_name(name)) {
      fail("{} needs a name of 1 to {} bytes, with no quote, backslash, bracket or line break",
           what, kMaxNameBytes);
    }
    const Json& schema = member(function, "parameters");
    if (!schema.is_null() && !schema.is_object()) fail("{}: parameters must be an object", what);
    Tool tool = read_tool(schema);
    tool.index = list->size();
    tool.is_strict = member(function, "strict") == true;
    if (!tools.by_name.emplace(name, std::move(tool)).second) {
      fail("{} repeats the name \"{}\"", what, name);
    }

    Json kept = Json::object();
    for (const auto& [key, value] : members(function)) {
      if (!value.is_null() && key != "type") kept[key] = value;
    }
    if (!is_wrapped) definition = Json::object();
    definition["type"] = "function";
    definition["function"] = std::move(kept);
    list->push_back(std::move(definition));
  }
  if (!list->empty()) tools.definitions = list;
  return tools;
}

std::vector<ParameterSchema> split_schema(const Tools& tools, const Tool& tool, int depth) {
  const Json& schema =
      member(member(items(*tools.definitions)[tool.index], "function"), "parameters");
  if (const std::string* keyword = keyword_outside(
          schema,
          {"type", "properties", "required", "additionalProperties", "$defs", "definitions"})) {
    fail(
        "\"{}\" cannot be enforced at the top of the schema, as this model writes each parameter "
        "apart",
        printable(*keyword));
  }
  if (const auto name = undescribed_requirement(schema)) {
    fail("the required parameter \"{}\" is not in properties", printable(*name));
  }
  return Splitter{tool}.members_of(schema, depth);
}

}  // namespace suri::chat
