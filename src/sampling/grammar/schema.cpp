#include "sampling/grammar/schema.h"

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "sampling/grammar/cases.h"
#include "sampling/grammar/gbnf.h"
#include "sampling/grammar/json_rules.h"

namespace suri {
namespace grammar {
namespace {

constexpr size_t kMaxSchemaBytes = 1 << 20;
constexpr int kMaxDepth = 256;
/// For one value: the cases of its conditions, and the ways kept to stay out of a `oneOf`'s other
/// branches. The matcher follows all of them at once.
constexpr size_t kMaxCases = 2048;
constexpr size_t kMaxRivalCases = 64;
constexpr size_t kMaxNameCases = 64;
constexpr size_t kMaxNamePatterns = 6;
/// Counting the characters of a pattern takes a copy of its states for each of them.
constexpr size_t kCountedLength = 512;
constexpr size_t kCountedStates = 32768;

/// Translates schemas to rules. A rule may leave out ways of writing a valid value, but never
/// matches an invalid one.
class Translator {
 public:
  Translator(std::string_view name, Budget& budget)
      : name_(name), budget_(budget), reasoning_{budget}, derived_(budget) {}

  std::string translate_root(const Schema& root) {
    const Conjunction schema = Conjunction(reasoning_).with(&root);
    do {
      rules_.emplace(name_, budget_);
      translations_.clear();
      recursive_.clear();
      const Expression body = translate(schema);
      if (!body) explain_failure();
      rules_->define(name_, *body);
    } while (found_endless_rules());
    return rules_->text();
  }

 private:
  struct Translation {
    bool done = false;
    Expression rule;
  };

  /// A recursive rule is used before it is known whether any finite value matches it. Those that
  /// none does are noted here, to be left out of another translation.
  bool found_endless_rules() {
    if (recursive_.empty()) return false;
    const size_t known = endless_.size();
    for (const std::string& name : endless_rules(rules_->text())) {
      const auto found = recursive_.find(name);
      if (found == recursive_.end()) continue;
      endless_.insert(found->second.key());
      if (first_endless_ == nullptr) first_endless_ = found->second.parts().back();
    }
    if (endless_.size() == known) return false;
    budget_.spend(rules_->text().size());
    return true;
  }

  [[noreturn]] void explain_failure() const {
    if (first_endless_ != nullptr) {
      refuse(*first_endless_, "$ref", "it refers to itself, and no finite value satisfies it");
    }
    if (unmet_) {
      refuse(*unmet_->owner, unmet_->keyword,
             "no value was found that satisfies both it and the keywords around it");
    }
    fail("no value satisfies it{}",
         impossible_ == nullptr ? "" : "; see " + printable(impossible_->path.substr(0, 200)));
  }

  Expression translate(const Conjunction& schema) {
    const size_t outer_cases = std::exchange(case_count_, 0);
    Expression rule = translate_case(schema, kMaxRivalCases);
    case_count_ = outer_cases;
    return rule;
  }

  /// `room` is this case's share of `kMaxRivalCases`.
  Expression translate_case(const Conjunction& schema, size_t room) {
    const auto [found, is_new] = translations_.try_emplace(schema.key());
    if (endless_.contains(found->first)) return std::nullopt;
    Translation& translation = found->second;
    if (!is_new) {
      if (!translation.done && !translation.rule) {
        translation.rule = rules_->reserve();
        if (!schema.parts().empty()) recursive_.emplace(*translation.rule, schema);
      }
      return translation.rule;
    }
    budget_.spend(32);
    if (++depth_ > kMaxDepth) fail("its values nest more than {} schemas deep", kMaxDepth);
    const std::optional<Origin> unmet_before = unmet_;
    const Expression body = by_cases(schema, room);
    --depth_;
    if (body) unmet_ = unmet_before;
    const Schema* place = schema.parts().empty() ? nullptr : schema.parts().back();
    if (!body && impossible_ == nullptr && place != nullptr && place->types != 0) {
      impossible_ = place;
    }
    if (translation.rule) rules_->define(*translation.rule, body.value_or(*translation.rule));
    translation = {true, translation.rule ? translation.rule : body};
    return translation.rule;
  }

  Expression by_cases(Conjunction schema, size_t room) {
    while (std::optional<Cases> cases = split(schema, derived_)) {
      if (cases->origin.keyword != "anyOf") unmet_ = cases->origin;
      if (cases->kind == Cases::Kind::rival) {
        std::erase_if(cases->usual, [&](const Conjunction& one) { return lacks_property(one); });
      }
      if (cases->usual.size() != 1 || !cases->last_resorts.empty()) return any_case(*cases, room);
      schema = std::move(cases->usual[0]);
    }
    return plain(schema);
  }

  /// Whether the part that was added last requires a property that cannot be written.
  bool lacks_property(const Conjunction& schema) {
    if (schema.parts().empty() || schema.types() != kObject) return false;
    const Schema& last = *schema.parts().back();
    return last.is_derived && !last.required.empty() &&
           !translate(schema.property(last.required[0]));
  }

  Expression any_case(const Cases& cases, size_t room) {
    const bool is_rival = cases.kind == Cases::Kind::rival;
    if (cases.kind == Cases::Kind::exact && (case_count_ += cases.usual.size()) > kMaxCases) {
      refuse(*cases.origin.owner, cases.origin.keyword,
             format("the conditions on one value make more than {} cases", kMaxCases));
    }
    std::vector<Expression> options;
    for (const Conjunction& one : cases.usual) {
      if (is_rival && options.size() == room) break;
      const size_t share = is_rival ? std::max<size_t>(1, room / cases.usual.size()) : room;
      if (Expression option = translate_case(one, share)) options.push_back(std::move(option));
    }
    for (const Conjunction& one : cases.last_resorts) {
      if (!options.empty()) break;
      if (Expression option = translate_case(one, room)) options.push_back(std::move(option));
    }
    return rules_->any_of(options);
  }

  Expression plain(const Conjunction& schema) {
    std::vector<Expression> options;
    const bool in_set = schema.is_in_set();
    if (const auto values = schema.values()) {
      for (const Json* value : *values) options.emplace_back(rules_->value(*value, in_set));
      return rules_->any_of(options);
    }
    const Types types = schema.written_types();
    if ((types & kObject) != 0) options.push_back(object(schema));
    if ((types & kArray) != 0) options.push_back(array(schema));
    if ((types & kString) != 0) {
      const std::optional<Automaton> set = schema.strings(true);
      const Count length = schema.count(&Schema::length);
      options.push_back(set ? rules_->string(with_length(*set, length))
                            : rules_->any_string(length, in_set));
    }
    if ((types & kNumber) != 0) {
      const std::optional<Automaton> set = schema.numbers();
      options.push_back(set ? rules_->number(*set) : rules_->any_number((types & kFraction) != 0));
    }
    if ((types & kBoolean) != 0) options.emplace_back(R"("true" | "false")");
    if ((types & kNull) != 0) options.emplace_back(R"("null")");
    return rules_->any_of(options);
  }

  Automaton with_length(const Automaton& set, Count length) {
    if (length.most != kUnbounded) {
      const size_t affordable = std::min(kCountedLength, kCountedStates / (set.states.size() + 1));
      const size_t enough = length.least + set.states.size();
      length.most = std::min<size_t>(length.most, std::max(affordable, enough));
    }
    return length.is_any() ? set : intersect(budget_, set, of_length(budget_, length));
  }

  Expression array(const Conjunction& schema) {
    Members members{.positional = true, .count = schema.count(&Schema::item_count)};
    size_t prefix = 0;
    for (const Schema* part : schema.parts()) {
      prefix = std::max(prefix, part->prefix_items.size());
      members.is_set |= part->unique_items && members.count.most > 1;
    }
    if (members.is_set && prefix == 0) {
      const Conjunction item = schema.item(0);
      if (item.lists_values() && item.open_choice() == nullptr) return subset(item, members.count);
    }
    if (members.is_set) check_tuple_set(schema);
    for (size_t i = 0; i <= prefix && i < members.count.most; ++i) {
      Conjunction item_schema = schema.item(i);
      if (members.is_set) item_schema.put_in_set();
      const Expression item = translate(item_schema);
      if (!item) break;
      if (i < prefix) members.listed.push_back({*item});
      if (i == prefix) members.extra = item;
    }
    return rules_->container('[', members, ']');
  }

  /// Some of the values that `item` lists, in their order. This needs no help from the matcher.
  Expression subset(const Conjunction& item, Count count) {
    Members members{.count = count};
    const std::vector<const Json*> values = item.values().value();
    for (const Json* value : values) {
      members.listed.push_back({rules_->value(*value, item.is_in_set())});
    }
    return rules_->container('[', members, ']');
  }

  /// The matcher looks one item ahead, so an item could take the value that a later one needs.
  static void check_tuple_set(const Conjunction& schema) {
    for (const Schema* part : schema.parts()) {
      for (size_t i = 1; !part->is_derived && i <= part->prefix_items.size(); ++i) {
        if (!schema.item(i).lists_values()) continue;
        refuse(schema.first([](const Schema& other) { return other.unique_items; }), "uniqueItems",
               "it cannot be enforced when a later item of a tuple is an 'enum' or a 'const'");
      }
    }
  }

  /// Listed names come in one order. In any order, a few names could run out while an item of a set
  /// still equals an earlier one.
  static void list_allowed_names(const Conjunction& name_schema, std::vector<std::string>& names) {
    const std::set<std::string> listed(names.begin(), names.end());
    for (const Json* name : name_schema.values().value_or(std::vector<const Json*>())) {
      if (name->kind == Json::Kind::string && !listed.contains(name->text)) {
        names.push_back(name->text);
      }
    }
  }

  Expression object(const Conjunction& schema) {
    const Conjunction name_schema = schema.property_names();
    std::vector<std::string> names = schema.listed_names();
    if (schema.is_in_set() && schema.offers_extras()) list_allowed_names(name_schema, names);
    std::set<std::string_view> required;
    for (const Schema* part : schema.parts()) {
      required.insert(part->required.begin(), part->required.end());
    }

    Members members{.extras_may_merge = true, .count = schema.count(&Schema::property_count)};
    for (const std::string& name : names) {
      const Json key{Json::Kind::string, name};
      const Expression value =
          name_schema.admits_wholly(key) ? translate(schema.property(name)) : std::nullopt;
      if (!value && required.contains(name)) return std::nullopt;
      if (!value) continue;
      members.listed.push_back(
          {rules_->member(rules_->value(key), *value), required.contains(name)});
    }
    for (const Schema* part : schema.parts()) members.needs_extra |= part->needed_extra.has_value();
    members.extra = extra_property(
        schema, names, members.needs_extra || members.count.least > members.listed.size());
    for (const Schema* part : schema.parts()) {
      if (members.extra && !part->is_derived &&
          part->property_count.least > members.listed.size() + 1) {
        refuse(*part, "minProperties", "the names of unlisted properties cannot be kept distinct");
      }
    }
    return rules_->container('{', members, '}');
  }

  /// The schema for the names of an object's properties, as cases with nothing left to decide.
  std::vector<Conjunction> name_cases(const Conjunction& object) {
    std::vector<Conjunction> decided;
    std::vector<Conjunction> pending{object.property_names()};
    pending[0].limit_types(kString);
    while (!pending.empty()) {
      const Conjunction schema = std::move(pending.back());
      pending.pop_back();
      if (const std::optional<Cases> cases = split(schema, derived_)) {
        pending.insert(pending.end(), cases->usual.begin(), cases->usual.end());
      } else {
        decided.push_back(schema);
      }
      if (decided.size() > kMaxNameCases) {
        refuse(object.first([](const Schema& part) { return part.property_names != nullptr; }),
               "propertyNames", format("it has more than {} cases", kMaxNameCases));
      }
    }
    return decided;
  }

  /// Names that `schema` admits, other than those `listed`. Nothing stands for every name.
  std::optional<Automaton> unlisted_names(const Conjunction& schema,
                                          const std::vector<std::string>& listed) {
    if ((schema.types() & kString) == 0) return Automaton();
    std::vector<std::u32string> words;
    std::optional<Automaton> names = schema.strings(true);
    if (const auto values = schema.values()) {
      for (const Json* value : *values) {
        if (value->kind == Json::Kind::string) words.push_back(decode_utf8(value->text).value());
      }
      names = one_of(budget_, words);
    } else if (const Count length = schema.count(&Schema::length); !length.is_any()) {
      names = with_length(names ? *names : of_length(budget_, {}), length);
    }
    if (listed.empty()) return names;
    words.clear();
    for (const std::string& name : listed) words.push_back(decode_utf8(name).value());
    return narrowed(names, complement(budget_, one_of(budget_, words)));
  }

  Automaton narrowed(const std::optional<Automaton>& set, const Automaton& by) {
    return intersect(budget_, set ? *set : of_length(budget_, {}), by);
  }

  /// A property that is not listed. One that no pattern names is written only if the schema offers
  /// it or `needs` it.
  Expression extra_property(const Conjunction& schema, const std::vector<std::string>& listed,
                            bool needs) {
    std::vector<const Schema::PatternProperty*> patterns;
    for (const Schema* part : schema.parts()) {
      for (const auto& pattern : part->pattern_properties) patterns.push_back(&pattern);
      if (patterns.size() > kMaxNamePatterns) {
        refuse(*part, "patternProperties", format("there are more than {}", kMaxNamePatterns));
      }
    }
    std::vector<Expression> options;
    // Bit i says whether the name matches pattern i.
    for (unsigned matched = needs || schema.offers_extras() ? 0 : 1;
         matched < 1U << patterns.size(); ++matched) {
      const Conjunction value_schema = unlisted_value(schema, matched);
      if (value_schema.types() == 0) continue;
      std::vector<Expression> keys;
      for (const Conjunction& name_schema : name_cases(schema)) {
        std::optional<Automaton> names = unlisted_names(name_schema, listed);
        for (size_t i = 0; i < patterns.size(); ++i) {
          const Automaton& set = patterns[i]->names;
          names = narrowed(names, (matched >> i & 1) != 0 ? set : complement(budget_, set));
        }
        for (const Schema* part : schema.parts()) {
          if (part->needed_extra) names = narrowed(names, part->needed_extra->names);
        }
        keys.push_back(names ? rules_->string(*names) : rules_->any_string({}, schema.is_in_set()));
      }
      const Expression key = rules_->any_of(keys);
      const Expression value = key ? translate(value_schema) : std::nullopt;
      if (value) options.emplace_back(rules_->member(*key, *value));
    }
    return rules_->any_of(options);
  }

  static Conjunction unlisted_value(const Conjunction& schema, unsigned matched) {
    Conjunction value = schema.inner();
    for (const Schema* part : schema.parts()) {
      bool named = false;
      for (const Schema::PatternProperty& pattern : part->pattern_properties) {
        if ((matched & 1) != 0) value.add(pattern.value);
        named |= (matched & 1) != 0;
        matched >>= 1;
      }
      if (!named) value.add(part->additional_properties);
      if (part->needed_extra) value.add(part->needed_extra->value);
    }
    return value;
  }

  std::string name_;
  Budget& budget_;
  Reasoning reasoning_;
  DerivedSchemas derived_;
  std::optional<JsonRules> rules_;
  std::map<ConjunctionKey, Translation> translations_;
  /// The rules that refer to themselves.
  std::map<std::string, Conjunction> recursive_;
  std::set<ConjunctionKey> endless_;
  const Schema* first_endless_ = nullptr;
  /// The last keyword whose cases came to nothing.
  std::optional<Origin> unmet_;
  /// Of the value that is being translated.
  size_t case_count_ = 0;
  /// The first schema that nothing satisfied, other than `false`.
  const Schema* impossible_ = nullptr;
  int depth_ = 0;
};

}  // namespace
}  // namespace grammar

std::string schema_rules(std::string_view schema_json, std::string_view rule_name,
                         grammar::Budget& budget) {
  using namespace grammar;
  try {
    if (schema_json.size() > kMaxSchemaBytes) {
      fail("it is larger than {}", format_bytes(kMaxSchemaBytes));
    }
    budget.spend(schema_json.size() / 4);
    const Json document = grammar::parse_json(schema_json);
    const std::deque<Schema> schemas = read_schemas(document, budget);
    return Translator(rule_name, budget).translate_root(schemas.front());
  } catch (const Error& error) {
    fail("JSON schema: {}", error.what());
  }
}

}  // namespace suri
