#include "sampling/grammar/conjunction.h"

#include <algorithm>

#include "base/error.h"
#include "sampling/grammar/numerals.h"

namespace suri::grammar {
namespace {

/// Enough for a 64-bit integer and for a double, unless a bound has more.
constexpr size_t kDigits = 19;
constexpr size_t kMaxDecisions = 32;

Types type_of(const Json& value) {
  if (value.decimal.find('.') != std::string::npos) return kFraction;
  constexpr Types kByKind[] = {kNull, kBoolean, kInteger, kString, kArray, kObject};
  return kByKind[static_cast<int>(value.kind)];
}

}  // namespace

void Conjunction::add(const Schema* schema) {
  budget_->spend(1 + parts_.size());
  if (schema == nullptr || std::count(parts_.begin(), parts_.end(), schema) != 0) return;
  if (schema->constrains) parts_.push_back(schema);
  for (const Schema* part : schema->all_of) add(part);
}

std::vector<const void*> Conjunction::key() const {
  std::vector<const void*> key(parts_.begin(), parts_.end());
  key.insert(key.end(), decided_.begin(), decided_.end());
  return key;
}

const Schema& Conjunction::first(bool (*holds)(const Schema&)) const {
  return **std::find_if(parts_.begin(), parts_.end(),
                        [&](const Schema* part) { return holds(*part); });
}

const Choice* Conjunction::open_choice() const {
  for (const Schema* part : parts_) {
    for (const Choice& choice : part->choices) {
      if (std::count(decided_.begin(), decided_.end(), &choice) == 0) return &choice;
    }
  }
  return nullptr;
}

Conjunction Conjunction::with_branch(const Choice& choice, const Schema* branch) const {
  if (decided_.size() == kMaxDecisions) {
    refuse(*choice.owner, choice.exclusive ? "oneOf" : "anyOf",
           format("more than {} choices apply to one value", kMaxDecisions));
  }
  budget_->spend(4);
  Conjunction chosen = *this;
  chosen.decided_.push_back(&choice);
  chosen.add(branch);
  return chosen;
}

Types Conjunction::written_types() const {
  if (types() != kAnyType || open_choice() != nullptr) return types();
  // Whoever writes `properties` without `type` wants an object.
  Types mentioned = 0;
  for (const Schema* part : parts_) {
    if (!part->value_lists.empty()) return kAnyType;
    mentioned |= part->mentioned;
  }
  return mentioned != 0 ? mentioned : kAnyType;
}

Types Conjunction::types() const {
  Types types = kAnyType;
  for (const Schema* part : parts_) types &= part->types;
  return types;
}

Count Conjunction::count(Count Schema::*which) const {
  Count count;
  for (const Schema* part : parts_) {
    count = {std::max(count.least, (part->*which).least),
             std::min(count.most, (part->*which).most)};
  }
  return count;
}

std::optional<std::vector<const Json*>> Conjunction::values() const {
  for (const Schema* part : parts_) {
    if (part->value_lists.empty()) continue;
    std::vector<const Json*> values = part->value_lists[0].in_order;
    std::erase_if(values, [&](const Json* value) { return !admits(*value); });
    return values;
  }
  return std::nullopt;
}

bool Conjunction::admits(const Json& value) const {
  budget_->spend(1 + parts_.size());
  if ((types() & type_of(value)) == 0) return false;
  const std::string name = identity(value);
  const bool is_string = value.kind == Json::Kind::string;
  const std::u32string text = decode_utf8(is_string ? value.text : value.decimal).value();
  for (const Schema* part : parts_) {
    budget_->spend(name.size() / 4);
    for (const Schema::Values& list : part->value_lists) {
      if (!list.identities.contains(name)) return false;
    }
    if (is_string && !part->length.holds(text.size())) return false;
    if (is_string && part->pattern && !accepts(*budget_, *part->pattern, text)) return false;
    for (const Automaton& set : part->number_sets) {
      if (value.kind == Json::Kind::number && !accepts(*budget_, set, text)) return false;
    }
  }
  return (value.kind != Json::Kind::array && value.kind != Json::Kind::object) ||
         admits_container(value);
}

bool Conjunction::admits_container(const Json& value) const {
  const bool is_array = value.kind == Json::Kind::array;
  const size_t size = value.items.size();
  if (!count(is_array ? &Schema::item_count : &Schema::property_count).holds(size)) return false;
  std::set<std::string> distinct;
  for (size_t i = 0; i < size; ++i) {
    if (!(is_array ? item(i) : property(value.keys[i])).admits_wholly(value.items[i])) return false;
    if (is_array) distinct.insert(identity(value.items[i]));
    if (!is_array && !property_names().admits_wholly({Json::Kind::string, value.keys[i]}))
      return false;
  }
  for (const Schema* part : parts_) {
    if (is_array && part->unique_items && distinct.size() < size) return false;
    budget_->spend(part->required.size());
    for (const std::string& name : part->required) {
      if (!is_array && value.find(name) == nullptr) return false;
    }
  }
  return true;
}

bool Conjunction::admits_wholly(const Json& value) const {
  if (!admits(value)) return false;
  for (const Schema* part : parts_) {
    for (const Choice& choice : part->choices) {
      size_t matches = 0;
      for (const Schema* branch : choice.branches) {
        Conjunction alone(*budget_);
        alone.add(branch);
        matches += alone.admits_wholly(value);
      }
      if (matches == 0 || (choice.exclusive && matches > 1)) return false;
    }
  }
  return true;
}

std::optional<Automaton> Conjunction::numbers() const {
  size_t digits = 0;
  for (const Schema* part : parts_) digits = std::max(digits, part->digits);
  if (digits == 0) return std::nullopt;
  digits = std::max(digits + 2, kDigits);
  Automaton numbers = numerals(*budget_, digits, (types() & kFraction) != 0 ? digits : 0);
  for (const Schema* part : parts_) {
    for (const Automaton& set : part->number_sets) numbers = intersect(*budget_, numbers, set);
  }
  return numbers;
}

std::optional<Automaton> Conjunction::strings(bool with_formats) const {
  std::optional<Automaton> strings;
  const auto narrow = [&](const Automaton& set) {
    strings = intersect(*budget_, set, strings ? *strings : of_length(*budget_, {}));
  };
  for (const Schema* part : parts_) {
    if (part->pattern) narrow(*part->pattern);
    if (part->format && with_formats) narrow(*part->format);
  }
  return strings;
}

Conjunction Conjunction::item(size_t index) const {
  Conjunction item(*budget_);
  for (const Schema* part : parts_) {
    item.add(index < part->prefix_items.size() ? part->prefix_items[index] : part->items);
  }
  return item;
}

Conjunction Conjunction::property(const std::string& name) const {
  Conjunction value(*budget_);
  for (const Schema* part : parts_) {
    budget_->spend(name.size() / 16);
    const auto found = part->properties.find(name);
    bool listed = found != part->properties.end();
    if (listed) value.add(found->second);
    for (const Schema::PatternProperty& pattern : part->pattern_properties) {
      if (!accepts(*budget_, pattern.names, decode_utf8(name).value())) continue;
      value.add(pattern.value);
      listed = true;
    }
    if (!listed) value.add(part->additional_properties);
  }
  return value;
}

Conjunction Conjunction::property_names() const {
  Conjunction names(*budget_);
  for (const Schema* part : parts_) names.add(part->property_names);
  return names;
}

bool Conjunction::is_impossible(int depth, Types among) const {
  if (const auto listed = values()) return listed->empty();
  const auto crosses = [&](Count Schema::*which) { return count(which).least > count(which).most; };
  const auto is_empty = [](const std::optional<Automaton>& set) { return set && set->empty(); };
  const auto lacks_required = [&] {
    for (const Schema* part : parts_) {
      for (const std::string& name : part->required) {
        if (depth > 0 && property(name).is_impossible(depth - 1)) return true;
      }
    }
    return false;
  };
  Types left = types() & among;
  if ((left & kNumber) != 0 && is_empty(numbers())) left &= ~kNumber;
  if ((left & kString) != 0 && (crosses(&Schema::length) || is_empty(strings(false)))) {
    left &= ~kString;
  }
  if ((left & kArray) != 0 &&
      (crosses(&Schema::item_count) ||
       (count(&Schema::item_count).least > 0 && depth > 0 && item(0).is_impossible(depth - 1)))) {
    left &= ~kArray;
  }
  if ((left & kObject) != 0 && (crosses(&Schema::property_count) || lacks_required())) {
    left &= ~kObject;
  }
  if (left == 0) return true;
  const Choice* choice = open_choice();
  return choice != nullptr && depth > 0 &&
         std::all_of(choice->branches.begin(), choice->branches.end(), [&](const Schema* branch) {
           return with_branch(*choice, branch).is_impossible(depth - 1, among);
         });
}

}  // namespace suri::grammar
