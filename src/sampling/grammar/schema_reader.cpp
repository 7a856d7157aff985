#include "sampling/grammar/schema_reader.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "base/error.h"
#include "sampling/grammar/pattern.h"

namespace suri::grammar {
namespace {

constexpr int kMaxCombinations = 64;

constexpr std::string_view kUnsupported[] = {"$dynamicRef", "$recursiveRef", "unevaluatedItems",
                                             "unevaluatedProperties"};

const Json& expect(const Json& value, Json::Kind kind) {
  constexpr const char* kNames[] = {"null",     "true or false", "a number",
                                    "a string", "an array",      "an object"};
  if (value.kind != kind) fail("it should be {}", kNames[static_cast<int>(kind)]);
  return value;
}

bool is_true(const Json* value) {
  return value != nullptr && value->kind == Json::Kind::boolean && value->text == "true";
}

bool is_empty_schema(const Json& value) {
  return is_true(&value) || (value.kind == Json::Kind::object && value.keys.empty());
}

/// The text of a keyword, if it has one that is a string.
std::string_view text_of(const Json& schema, const std::string& keyword) {
  const Json* value = schema.find(keyword);
  return value != nullptr && value->kind == Json::Kind::string ? value->text : std::string_view();
}

Types read_type(const Json& value) {
  constexpr std::pair<std::string_view, Types> kTypes[] = {
      {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
      {"string", kString}, {"array", kArray},     {"object", kObject}};
  for (const auto& [name, types] : kTypes) {
    if (expect(value, Json::Kind::string).text == name) return types;
  }
  fail("'{}' is not a JSON type", printable(value.text.substr(0, 80)));
}

/// Reads `minItems`, `maxLength` and their like.
void read_count(std::string_view keyword, const Json& value, Count& count) {
  const double number = expect(value, Json::Kind::number).number;
  if (number < 0 || number != std::floor(number)) fail("it should be a whole number, from 0");
  const bool is_least = keyword.starts_with("min");
  if (is_least && number > kMaxCount) fail("it should be at most {}", kMaxCount);
  (is_least ? count.least : count.most) = std::min<double>(number, kMaxCount);
}

std::vector<std::string> read_names(const Json& list) {
  std::vector<std::string> names;
  for (const Json& name : expect(list, Json::Kind::array).items) {
    if (name.kind != Json::Kind::string) fail("it should hold only strings");
    names.push_back(name.text);
  }
  return names;
}

/// One step of a JSON pointer in a URI's fragment.
std::string unescaped(std::string_view step) {
  std::string name;
  for (size_t at = 0; at < step.size(); ++at) {
    uint8_t byte = step[at];
    if (byte == '%' && at + 2 < step.size() &&
        std::from_chars(&step[at + 1], &step[at + 1] + 2, byte, 16).ec == std::errc()) {
      at += 2;
    } else if (step.substr(at, 2) == "~0" || step.substr(at, 2) == "~1") {
      byte = step[++at] == '0' ? '~' : '/';
    }
    name += static_cast<char>(byte);
  }
  return name;
}

class SchemaReader {
 public:
  SchemaReader(const Json& document, Budget& budget) : document_(document), budget_(budget) {}

  std::deque<Schema> read() && {
    meet(document_, "#", &document_);
    for (; current_ < schemas_.size(); ++current_) read_schema();
    for (const Schema& schema : schemas_) height(schema, 0);
    return std::move(schemas_);
  }

 private:
  struct Source {
    /// Null for a schema that is complete when it is made.
    const Json* json;
    /// What "#" means here: the nearest schema with its own `$id`, or else the document.
    const Json* root;
  };

  bool is_root(const Json& json) const {
    const std::string_view id = text_of(json, "$id");
    return !id.empty() && !id.starts_with('#') && !is_draft_4_;
  }

  /// The schema for `json`, which is read later, so that chains of references need no recursion.
  const Schema* meet(const Json& json, std::string path, const Json* root) {
    const Schema*& schema = met_[&json];
    if (schema == nullptr) {
      budget_.spend(64 + path.size() / 8);
      sources_.push_back({&json, is_root(json) ? &json : root});
      schema = &schemas_.emplace_back(Schema{std::move(path)});
    }
    return schema;
  }

  const Schema* child(const Json& json, const std::string& steps) {
    return meet(json, schemas_[current_].path + "/" + steps, sources_[current_].root);
  }

  std::vector<const Schema*> children(const Json& list, const std::string& keyword) {
    std::vector<const Schema*> found;
    for (const Json& item : expect(list, Json::Kind::array).items) {
      found.push_back(child(item, format("{}/{}", keyword, found.size())));
    }
    return found;
  }

  /// A schema with only `required`.
  Schema* requiring(std::vector<std::string> names) {
    budget_.spend(64 + schemas_[current_].path.size() / 8);
    sources_.push_back({nullptr, nullptr});
    Schema& schema = schemas_.emplace_back(Schema{schemas_[current_].path});
    schema.constrains = true;
    schema.required = std::move(names);
    return &schema;
  }

  const Schema* resolve(const std::string& reference) {
    if (reference != "#" && !reference.starts_with("#/")) {
      fail("only references within the schema, such as '#/$defs/name', are supported");
    }
    const Json* root = sources_[current_].root;
    const Json* target = root;
    for (size_t at = 1; at < reference.size();) {
      const size_t end = std::min(reference.find('/', at + 1), reference.size());
      const std::string name = unescaped(std::string_view(reference).substr(at + 1, end - at - 1));
      size_t index = 0;
      const char* name_end = name.data() + name.size();
      const auto [stop, problem] = std::from_chars(name.data(), name_end, index);
      const bool is_item = target->kind == Json::Kind::array && stop == name_end &&
                           problem == std::errc() && index < target->items.size();
      target = is_item ? &target->items[index] : target->find(name);
      if (target == nullptr) fail("there is nothing at '{}'", printable(reference.substr(0, 200)));
      if (is_root(*target)) root = target;
      at = end;
    }
    return meet(*target, reference, root);
  }

  void read_schema() {
    if (sources_[current_].json == nullptr) return;
    Schema& schema = schemas_[current_];
    const Json& json = *sources_[current_].json;
    if (json.kind == Json::Kind::boolean) {
      schema.constrains = !is_true(&json);
      schema.types = is_true(&json) ? kAnyType : 0;
      return;
    }
    if (json.kind != Json::Kind::object) {
      fail("{} should be an object, true or false", printable(schema.path.substr(0, 200)));
    }
    for (size_t i = 0; i < json.keys.size(); ++i) {
      const std::string& keyword = json.keys[i];
      const Json& value = json.items[i];
      try {
        const Types about = read_number_keyword(schema, keyword, value, json)  ? kNumber
                            : read_string_keyword(schema, keyword, value)      ? kString
                            : read_array_keyword(schema, keyword, value, json) ? kArray
                            : read_object_keyword(schema, keyword, value)      ? kObject
                                                                               : 0;
        schema.mentioned |= about;
        schema.constrains |= about != 0 || read_general_keyword(schema, keyword, value, json);
      } catch (const Error& error) {
        refuse(schema, keyword, error.what());
      }
    }
  }

  // Each of these returns whether the keyword is one of its own, and constrains this schema.

  bool read_general_keyword(Schema& schema, const std::string& keyword, const Json& value,
                            const Json& siblings) {
    if (keyword == "type") {
      Types types = value.kind == Json::Kind::array ? 0 : read_type(value);
      for (const Json& name : value.items) types |= read_type(name);
      schema.types &= types;
    } else if (keyword == "enum" || keyword == "const") {
      Schema::Values& values = schema.value_lists.emplace_back();
      const auto add = [&](const Json& item) {
        if (values.identities.insert(identity(item)).second) values.in_order.push_back(&item);
      };
      if (keyword == "const") {
        add(value);
      } else {
        for (const Json& item : expect(value, Json::Kind::array).items) add(item);
      }
    } else if (keyword == "anyOf" || keyword == "oneOf") {
      schema.choices.push_back({&schema, keyword == "oneOf", children(value, keyword)});
    } else if (keyword == "not" && is_empty_schema(value)) {
      schema.types = 0;
    } else if (keyword == "not") {
      schema.exclusions.push_back({{&schema, keyword}, child(value, keyword)});
    } else if (keyword == "if") {
      const auto outcome = [&](const std::string& name) {
        return siblings.find(name) == nullptr ? nullptr : child(*siblings.find(name), name);
      };
      const Schema* then = outcome("then");
      const Schema* otherwise = outcome("else");
      if (then == nullptr && otherwise == nullptr) return false;
      schema.conditions.push_back({{&schema, keyword}, child(value, keyword), then, otherwise});
    } else {
      if (keyword == "$ref")
        schema.all_of.push_back(resolve(expect(value, Json::Kind::string).text));
      if (keyword == "allOf") {
        for (const Schema* part : children(value, keyword)) schema.all_of.push_back(part);
      }
      if (std::count(std::begin(kUnsupported), std::end(kUnsupported), keyword) != 0) {
        fail("it cannot be enforced");
      }
      return false;
    }
    return true;
  }

  bool read_number_keyword(Schema& schema, std::string_view keyword, const Json& value,
                           const Json& siblings) {
    const bool is_lower = keyword == "minimum" || keyword == "exclusiveMinimum";
    if (keyword == "multipleOf") {
      schema.step = expect(value, Json::Kind::number).decimal;
      schema.number_sets.push_back(multiples_of(budget_, schema.step));
    } else if (is_lower || keyword == "maximum" || keyword == "exclusiveMaximum") {
      // In draft 4 the exclusive keywords are flags for the other two.
      if (keyword.starts_with("exclusive") && value.kind == Json::Kind::boolean) return false;
      const bool exclusive =
          keyword.starts_with("exclusive") ||
          is_true(siblings.find(is_lower ? "exclusiveMinimum" : "exclusiveMaximum"));
      schema.bounds.push_back(
          {expect(value, Json::Kind::number).number, value.decimal, is_lower ? 1 : -1, exclusive});
      schema.number_sets.push_back(within(budget_, schema.bounds.back()));
    } else {
      return false;
    }
    schema.digits = std::max(schema.digits, value.decimal.size());
    return true;
  }

  bool read_string_keyword(Schema& schema, std::string_view keyword, const Json& value) {
    if (keyword == "minLength" || keyword == "maxLength") {
      read_count(keyword, value, schema.length);
    } else if (keyword == "pattern") {
      schema.pattern = matching(budget_, expect(value, Json::Kind::string).text);
    } else if (keyword == "format") {
      schema.format = with_format(budget_, expect(value, Json::Kind::string).text);
      return schema.format.has_value();
    } else {
      return false;
    }
    return true;
  }

  bool read_array_keyword(Schema& schema, const std::string& keyword, const Json& value,
                          const Json& siblings) {
    // Before 2020, `items` could be a list, and `additionalItems` was for the rest.
    const Json* items = siblings.find("items");
    const bool lists_items = items != nullptr && items->kind == Json::Kind::array;
    if (keyword == "minItems" || keyword == "maxItems") {
      read_count(keyword, value, schema.item_count);
    } else if (keyword == "prefixItems" || (keyword == "items" && lists_items)) {
      if (!schema.prefix_items.empty()) fail("'items' cannot be a list beside 'prefixItems'");
      schema.prefix_items = children(value, keyword);
    } else if (keyword == "items" || (keyword == "additionalItems" && lists_items)) {
      schema.items = child(value, keyword);
    } else if (keyword == "contains") {
      const Json* least = siblings.find("minContains");
      if (siblings.find("maxContains") != nullptr || (least != nullptr && least->number > 1)) {
        fail("it cannot be enforced with 'maxContains', or with a 'minContains' above 1");
      }
      if (least != nullptr && least->decimal == "0") return false;
      schema.contains = child(value, keyword);
    } else if (keyword == "uniqueItems") {
      schema.unique_items = is_true(&expect(value, Json::Kind::boolean));
    } else {
      return false;
    }
    return true;
  }

  bool read_object_keyword(Schema& schema, const std::string& keyword, const Json& value) {
    if (keyword == "minProperties" || keyword == "maxProperties") {
      read_count(keyword, value, schema.property_count);
    } else if (keyword == "properties" || keyword == "patternProperties") {
      schema.lists_properties = true;
      for (const std::string& name : expect(value, Json::Kind::object).keys) {
        const Schema* property = child(*value.find(name), format("{}/{}", keyword, name));
        if (keyword == "properties") {
          schema.property_order.push_back(name);
          schema.properties[name] = property;
        } else {
          schema.pattern_properties.push_back({matching(budget_, name), property});
        }
      }
    } else if (keyword == "additionalProperties") {
      schema.additional_properties = child(value, keyword);
    } else if (keyword == "propertyNames") {
      schema.property_names = child(value, keyword);
    } else if (keyword == "required") {
      schema.required = read_names(value);
    } else if (keyword == "dependencies" || keyword == "dependentRequired" ||
               keyword == "dependentSchemas") {
      read_dependencies(schema, keyword, value);
    } else if (keyword == "discriminator" && value.find("propertyName") != nullptr) {
      // OpenAPI's tag, without which the branches of pydantic's unions may overlap.
      schema.tag = requiring({expect(*value.find("propertyName"), Json::Kind::string).text});
    } else {
      return false;
    }
    return true;
  }

  void read_dependencies(Schema& schema, const std::string& keyword, const Json& value) {
    for (const std::string& name : expect(value, Json::Kind::object).keys) {
      const Json& needs = *value.find(name);
      const bool lists_names = keyword == "dependencies" ? needs.kind == Json::Kind::array
                                                         : keyword == "dependentRequired";
      Schema* is_present = requiring({name});
      is_present->types = kObject;
      schema.conditions.push_back({{&schema, keyword},
                                   is_present,
                                   lists_names ? requiring(read_names(needs))
                                               : child(needs, format("{}/{}", keyword, name))});
    }
  }

  /// The longest chain of schemas that apply to the same value as this one, which must not loop.
  int height(const Schema& schema, int depth) {
    const auto known = heights_.find(&schema);
    int tallest = known == heights_.end() ? 0 : known->second;
    if (depth + tallest > kMaxCombinations) {
      refuse(schema, "$ref",
             format("it leads back to itself, or through more than {} schemas, for one value",
                    kMaxCombinations));
    }
    if (known != heights_.end()) return tallest;
    const auto visit = [&](const std::vector<const Schema*>& parts) {
      for (const Schema* part : parts) {
        if (part != nullptr) tallest = std::max(tallest, 1 + height(*part, depth + 1));
      }
    };
    visit(schema.all_of);
    for (const Choice& choice : schema.choices) visit(choice.branches);
    for (const Exclusion& exclusion : schema.exclusions) visit({exclusion.schema});
    for (const Condition& condition : schema.conditions) {
      visit({condition.test, condition.then, condition.otherwise});
    }
    return heights_[&schema] = tallest;
  }

  const Json& document_;
  /// That draft has no `$id`.
  bool is_draft_4_ = text_of(document_, "$schema").find("draft-04") != std::string_view::npos;
  Budget& budget_;
  std::deque<Schema> schemas_;
  std::vector<Source> sources_;  // by schema
  size_t current_ = 0;
  std::map<const Json*, const Schema*> met_;
  std::map<const Schema*, int> heights_;
};

}  // namespace

std::deque<Schema> read_schemas(const Json& document, Budget& budget) {
  return SchemaReader(document, budget).read();
}

void refuse(const Schema& schema, std::string_view keyword, std::string_view reason) {
  fail("'{}' at {}: {}", keyword, printable(schema.path.substr(0, 200)), reason);
}

}  // namespace suri::grammar
