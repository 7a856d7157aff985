#include "sampling/grammar/derived_schemas.h"

namespace suri::grammar {

const Schema* DerivedSchemas::make(const Origin& origin, const Name& name, Types types,
                                   const std::function<void(Schema&)>& fill) {
  budget_.spend(4 + std::get<std::string>(name).size() / 4);
  if (const auto known = by_name_.find(name); known != by_name_.end()) return known->second;
  budget_.spend(256 + origin.owner->path.size() / 8);
  Schema& schema = schemas_.emplace_back(Schema{origin.owner->path});
  schema.constrains = true;
  schema.is_derived = true;
  schema.types = types;
  if (fill) fill(schema);
  return by_name_[name] = &schema;
}

const Schema* DerivedSchemas::negation(const Exclusion& exclusion) {
  return make(exclusion.origin, {exclusion.schema, exclusion.is_rival ? "rival" : "not", ""},
              kAnyType, [&](Schema& schema) { schema.exclusions = {exclusion}; });
}

const Schema* DerivedSchemas::with_item(const Origin& origin, size_t index, const Schema* item) {
  return make(origin, {item, "item", std::to_string(index)}, kArray, [&](Schema& schema) {
    budget_.spend(4 * index);
    schema.item_count.least = index + 1;
    schema.prefix_items.resize(index);
    schema.prefix_items.push_back(item);
  });
}

const Schema* DerivedSchemas::with_property(const Origin& origin, const std::string& name,
                                            const Schema* value, bool is_required) {
  const Name purpose{value, is_required ? "required" : "optional", name};
  return make(origin, purpose, kObject, [&](Schema& schema) {
    schema.property_order = {name};
    schema.properties[name] = value;
    if (is_required) schema.required = {name};
  });
}

const Schema* DerivedSchemas::without_property(const Origin& origin, const std::string& name) {
  return with_property(origin, name, make(origin, {nullptr, "false", ""}, 0), false);
}

const Schema* DerivedSchemas::constant(const Origin& origin, const Json& value) {
  return make(origin, {&value, "const", ""}, kAnyType, [&](Schema& schema) {
    std::string name = identity(value);
    budget_.spend(name.size() / 4);
    schema.value_lists.push_back({{&value}, {std::move(name)}});
  });
}

const Schema* DerivedSchemas::spelled_out(const Origin& origin, const Json& value) {
  const bool is_array = value.kind == Json::Kind::array;
  return make(origin, {&value, "members", ""}, is_array ? kArray : kObject, [&](Schema& schema) {
    const auto size = static_cast<uint32_t>(value.items.size());
    schema.property_order = schema.required = value.keys;
    (is_array ? schema.item_count : schema.property_count) = {is_array ? size : 0, size};
    for (size_t i = 0; i < size; ++i) {
      const Schema* member = constant(origin, value.items[i]);
      if (is_array) schema.prefix_items.push_back(member);
      if (!is_array) schema.properties[value.keys[i]] = member;
    }
  });
}

}  // namespace suri::grammar
