#include "sampling/grammar/conjunction.h"

#include <algorithm>

#include "base/error.h"
#include "sampling/grammar/numerals.h"

namespace suri::grammar {
namespace {

/// Enough for a 64-bit integer and for a double, unless a bound has more.
constexpr size_t kDigits = 19;
constexpr size_t kMaxBranchesTaken = 64;
constexpr int kMaxNestedTests = 256;
/// How far into two schemas to look for a difference.
constexpr int kOverlapDepth = 4;

Types type_of(const Json& value) {
  if (value.decimal.find('.') != std::string::npos) return kFraction;
  constexpr Types kByKind[] = {kNull, kBoolean, kInteger, kString, kArray, kObject};
  return kByKind[static_cast<int>(value.kind)];
}

}  // namespace

void Conjunction::add(const Schema* schema) {
  budget().spend(1 + parts_.size());
  if (schema == nullptr || std::count(parts_.begin(), parts_.end(), schema) != 0) return;
  if (schema->constrains) parts_.push_back(schema);
  if (schema->tag != nullptr && !ignores_tags_) add(schema->tag);
  for (const Schema* part : schema->all_of) add(part);
}

Conjunction Conjunction::with(const Schema* schema) const {
  budget().spend(4 + decided_.size());
  Conjunction more = *this;
  more.add(schema);
  return more;
}

Conjunction Conjunction::inner() const {
  Conjunction value(*reasoning_);
  value.ignores_tags_ = ignores_tags_;
  value.is_in_set_ = is_in_set_;
  return value;
}

Conjunction Conjunction::validating(const Schema* schema) const {
  Conjunction alone(*reasoning_);
  alone.ignores_tags_ = true;
  alone.add(schema);
  return alone;
}

ConjunctionKey Conjunction::key() const {
  ConjunctionKey key{limit_ << 2 | unsigned{ignores_tags_} << 1 | unsigned{is_in_set_}};
  for (const Schema* part : parts_) key.push_back(reinterpret_cast<uintptr_t>(part));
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
      if (!is_decided(&choice)) return &choice;
    }
  }
  return nullptr;
}

Conjunction Conjunction::with_branch(const Choice& choice, const Schema* branch) const {
  if (branches_taken_ == kMaxBranchesTaken) {
    refuse(*choice.owner, choice.exclusive ? "oneOf" : "anyOf",
           format("more than {} choices apply to one value", kMaxBranchesTaken));
  }
  Conjunction chosen = with(branch);
  chosen.note_decision(&choice);
  ++chosen.branches_taken_;
  return chosen;
}

bool Conjunction::is_decided(const void* keyword) const {
  budget().spend(1);
  return std::binary_search(decided_.begin(), decided_.end(), reinterpret_cast<uintptr_t>(keyword));
}

void Conjunction::decide(const void* keyword) {
  limit_types(written_types());
  note_decision(keyword);
}

void Conjunction::note_decision(const void* keyword) {
  const auto address = reinterpret_cast<uintptr_t>(keyword);
  decided_.insert(std::lower_bound(decided_.begin(), decided_.end(), address), address);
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
  Types types = limit_;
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

bool Conjunction::lists_values() const {
  return std::any_of(parts_.begin(), parts_.end(),
                     [](const Schema* part) { return !part->value_lists.empty(); });
}

std::optional<std::vector<const Json*>> Conjunction::values() const {
  const auto is_constant = [](const Schema* part) {
    return !part->value_lists.empty() && part->value_lists[0].in_order.size() == 1;
  };
  if (!lists_values()) return std::nullopt;
  // A `const` spares testing every value of an `enum` beside it.
  const auto constant = std::find_if(parts_.begin(), parts_.end(), is_constant);
  const Schema& source = constant != parts_.end()
                             ? **constant
                             : first([](const Schema& part) { return !part.value_lists.empty(); });
  std::vector<const Json*> values = source.value_lists[0].in_order;
  std::erase_if(values, [&](const Json* value) { return !admits(*value); });
  return values;
}

bool Conjunction::admits(const Json& value) const {
  budget().spend(1 + parts_.size());
  if ((types() & type_of(value)) == 0) return false;
  const std::string name = identity(value);
  const bool is_string = value.kind == Json::Kind::string;
  const std::u32string text = decode_utf8(is_string ? value.text : value.decimal).value();
  for (const Schema* part : parts_) {
    budget().spend(name.size() / 4);
    for (const Schema::Values& list : part->value_lists) {
      if (!list.identities.contains(name)) return false;
    }
    if (is_string && !part->length.holds(text.size())) return false;
    if (is_string && part->pattern && !accepts(budget(), *part->pattern, text)) return false;
    for (const Automaton& set : part->number_sets) {
      if (value.kind == Json::Kind::number && !accepts(budget(), set, text)) return false;
    }
  }
  const bool is_container = value.kind == Json::Kind::array || value.kind == Json::Kind::object;
  if (is_container && !admits_container(value)) return false;
  return skips_tests_ || std::all_of(parts_.begin(), parts_.end(), [&](const Schema* part) {
           return passes_tests(*part, value);
         });
}

bool Conjunction::passes_tests(const Schema& part, const Json& value) const {
  for (const Exclusion& exclusion : part.exclusions) {
    if (satisfies(exclusion.schema, value)) return false;
  }
  for (const Condition& condition : part.conditions) {
    const Schema* outcome = satisfies(condition.test, value) ? condition.then : condition.otherwise;
    if (!satisfies(outcome, value)) return false;
  }
  return part.contains == nullptr || value.kind != Json::Kind::array ||
         std::any_of(value.items.begin(), value.items.end(),
                     [&](const Json& item) { return satisfies(part.contains, item); });
}

bool Conjunction::satisfies(const Schema* schema, const Json& value) const {
  if (++reasoning_->nested_tests > kMaxNestedTests) {
    fail("it is too complex: testing a listed value goes over {} schemas deep", kMaxNestedTests);
  }
  const bool is_valid = validating(schema).admits_wholly(value);
  --reasoning_->nested_tests;
  return is_valid;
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
    budget().spend(part->required.size());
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
      for (const Schema* branch : choice.branches) matches += satisfies(branch, value);
      if (matches == 0 || (choice.exclusive && matches > 1)) return false;
    }
  }
  return true;
}

std::optional<Automaton> Conjunction::numbers() const {
  size_t digits = 0;
  for (const Schema* part : parts_) digits = std::max(digits, part->digits);
  if (digits == 0 && !is_in_set_) return std::nullopt;
  digits = std::max(digits + 2, kDigits);
  Automaton numbers = numerals(budget(), digits, (types() & kFraction) != 0 ? digits : 0);
  if (is_in_set_ && (types() & kFraction) != 0) {
    numbers = intersect(budget(), numbers, short_numerals(budget()));
  }
  for (const Schema* part : parts_) {
    for (const Automaton& set : part->number_sets) numbers = intersect(budget(), numbers, set);
  }
  return numbers;
}

std::optional<Automaton> Conjunction::strings(bool with_formats) const {
  std::optional<Automaton> strings;
  const auto narrow = [&](const Automaton& set) {
    strings = intersect(budget(), set, strings ? *strings : of_length(budget(), {}));
  };
  for (const Schema* part : parts_) {
    if (part->pattern) narrow(*part->pattern);
    if (part->format && with_formats) narrow(*part->format);
  }
  return strings;
}

Conjunction Conjunction::item(size_t index) const {
  Conjunction item = inner();
  for (const Schema* part : parts_) {
    item.add(index < part->prefix_items.size() ? part->prefix_items[index] : part->items);
  }
  return item;
}

Conjunction Conjunction::property(const std::string& name) const {
  Conjunction value = inner();
  for (const Schema* part : parts_) {
    for (const Schema* schema : property_schemas(budget(), *part, name)) value.add(schema);
  }
  return value;
}

Conjunction Conjunction::property_names() const {
  Conjunction names = inner();
  for (const Schema* part : parts_) names.add(part->property_names);
  return names;
}

std::vector<std::string> Conjunction::listed_names() const {
  std::vector<std::string> names;
  std::set<std::string_view> known;
  for (const auto list : {&Schema::property_order, &Schema::required}) {
    for (const Schema* part : parts_) {
      for (const std::string& name : part->*list) {
        budget().spend(8 + name.size() / 4);
        if (known.insert(name).second) names.push_back(name);
      }
    }
  }
  return names;
}

// Left free, models add properties without end.
bool Conjunction::offers_extras() const {
  bool lists = false;
  for (const Schema* part : parts_) {
    if (part->additional_properties != nullptr) return true;
    lists |= part->lists_properties;
  }
  return !lists;
}

bool Conjunction::rules_out(const Schema* other, Types among) const {
  budget().spend(decided_.size());
  Conjunction both = *this;
  both.ignores_tags_ = true;
  both.skips_tests_ = true;
  both.add(other);
  return both.is_impossible(kOverlapDepth, among);
}

bool Conjunction::is_known_impossible(int depth) const {
  std::pair question{key(), depth};
  const auto known = reasoning_->impossible.find(question);
  if (known != reasoning_->impossible.end()) return known->second;
  budget().spend(16);
  const bool answer = is_impossible(depth);
  return reasoning_->impossible[std::move(question)] = answer;
}

bool Conjunction::is_impossible(int depth, Types among) const {
  if (const auto listed = values()) return listed->empty();
  const auto crosses = [&](Count Schema::*which) { return count(which).least > count(which).most; };
  const auto is_empty = [](const std::optional<Automaton>& set) { return set && set->empty(); };
  const auto lacks_required = [&] {
    for (const Schema* part : parts_) {
      for (const std::string& name : part->required) {
        if (depth > 0 && property(name).is_known_impossible(depth - 1)) return true;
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

std::vector<const Schema*> property_schemas(Budget& budget, const Schema& part,
                                            const std::string& name) {
  budget.spend(1 + name.size() / 16);
  std::vector<const Schema*> schemas;
  const auto found = part.properties.find(name);
  if (found != part.properties.end()) schemas.push_back(found->second);
  for (const Schema::PatternProperty& pattern : part.pattern_properties) {
    if (accepts(budget, pattern.names, decode_utf8(name).value())) schemas.push_back(pattern.value);
  }
  if (schemas.empty() && part.additional_properties != nullptr) {
    schemas.push_back(part.additional_properties);
  }
  return schemas;
}

}  // namespace suri::grammar
