#include "sampling/grammar/schema.h"

#include <algorithm>

#include "base/error.h"
#include "sampling/grammar/conjunction.h"
#include "sampling/grammar/gbnf.h"
#include "sampling/grammar/json_rules.h"

namespace suri {
namespace grammar {
namespace {

constexpr size_t kMaxSchemaBytes = 1 << 20;
constexpr int kMaxDepth = 256;
/// How far into two branches of a `oneOf` to look for a difference.
constexpr int kOverlapDepth = 4;
constexpr size_t kMaxNamePatterns = 6;
/// Counting the characters of a pattern takes a copy of its states for each of them.
constexpr uint32_t kCountedLength = 512;

/// Translates schemas to rules. A rule may leave out ways of writing a valid value, but never
/// matches an invalid one.
class Translator {
 public:
  Translator(std::string_view name, Budget& budget) : budget_(budget), rules_(name, budget) {}

  std::string translate_root(const Schema& root, const std::string& name) {
    Conjunction schema(budget_);
    schema.add(&root);
    const Expression body = translate(schema);
    if (!body) {
      fail("no value satisfies it{}",
           impossible_ == nullptr ? "" : "; see " + printable(impossible_->path.substr(0, 200)));
    }
    rules_.define(name, *body);
    if (recursive_.empty()) return rules_.text();
    for (const std::string& endless : endless_rules(rules_.text())) {
      if (!recursive_.contains(endless)) continue;
      refuse(*recursive_[endless], "$ref", "it refers to itself, and no finite value satisfies it");
    }
    return rules_.text();
  }

 private:
  struct Translation {
    bool done = false;
    Expression rule;
  };

  Expression translate(const Conjunction& schema) {
    const auto [found, is_new] = translations_.try_emplace(schema.key());
    Translation& translation = found->second;
    const Schema* place = schema.parts().empty() ? nullptr : schema.parts().back();
    if (!is_new) {
      if (!translation.done && !translation.rule) {
        translation.rule = rules_.reserve();
        if (place != nullptr) recursive_[*translation.rule] = place;
      }
      return translation.rule;
    }
    budget_.spend(32);
    if (++depth_ > kMaxDepth) fail("its values nest more than {} schemas deep", kMaxDepth);
    const Choice* choice = schema.open_choice();
    const Expression body = choice != nullptr ? branches(schema, *choice) : plain(schema);
    --depth_;
    if (!body && impossible_ == nullptr && place->types != 0) impossible_ = place;
    if (translation.rule) rules_.define(*translation.rule, body.value_or(*translation.rule));
    translation = {true, translation.rule ? translation.rule : body};
    return translation.rule;
  }

  Expression branches(const Conjunction& schema, const Choice& choice) {
    std::vector<Expression> options;
    std::vector<Types> written;
    for (size_t i = 0; i < choice.branches.size(); ++i) {
      const Conjunction chosen = schema.with_branch(choice, choice.branches[i]);
      written.push_back(chosen.written_types());
      for (size_t j = 0; choice.exclusive && j < i; ++j) {
        Conjunction both = chosen;
        both.add(choice.branches[j]);
        if (both.is_impossible(kOverlapDepth, written[i] | written[j])) continue;
        refuse(*choice.owner, "oneOf",
               format("a value may match both branch {} and branch {}; use 'anyOf', or give each "
                      "branch a required property with its own 'const'",
                      j, i));
      }
      options.push_back(translate(chosen));
    }
    return rules_.any_of(options);
  }

  Expression plain(const Conjunction& schema) {
    std::vector<Expression> options;
    if (const auto values = schema.values()) {
      for (const Json* value : *values) options.emplace_back(rules_.value(*value));
      return rules_.any_of(options);
    }
    const Types types = schema.written_types();
    if ((types & kObject) != 0) options.push_back(object(schema));
    if ((types & kArray) != 0) options.push_back(array(schema));
    if ((types & kString) != 0) {
      const std::optional<Automaton> set = schema.strings(true);
      const Count length = schema.count(&Schema::length);
      options.push_back(set ? rules_.string(with_length(*set, length)) : rules_.any_string(length));
    }
    if ((types & kNumber) != 0) {
      const std::optional<Automaton> set = schema.numbers();
      options.push_back(set ? rules_.number(*set) : rules_.any_number((types & kFraction) != 0));
    }
    if ((types & kBoolean) != 0) options.emplace_back(R"("true" | "false")");
    if ((types & kNull) != 0) options.emplace_back(R"("null")");
    return rules_.any_of(options);
  }

  Automaton with_length(const Automaton& set, Count length) {
    if (length.most != kUnbounded) {
      const auto enough = static_cast<uint32_t>(length.least + set.states.size());
      length.most = std::min(length.most, std::max(kCountedLength, enough));
    }
    return length.is_any() ? set : intersect(budget_, set, of_length(budget_, length));
  }

  Expression array(const Conjunction& schema) {
    Members members{.positional = true, .count = schema.count(&Schema::item_count)};
    size_t prefix = 0;
    bool unique = false;
    for (const Schema* part : schema.parts()) {
      prefix = std::max(prefix, part->prefix_items.size());
      unique |= part->unique_items && members.count.most > 1;
    }
    if (unique) {
      const Conjunction item = schema.item(0);
      const auto values = item.values();
      if (prefix > 0 || !values || item.open_choice() != nullptr) {
        refuse(schema.first([](const Schema& part) { return part.unique_items; }), "uniqueItems",
               "it can be enforced only when 'items' is an 'enum'");
      }
      members.positional = false;
      for (const Json* value : *values) members.listed.push_back({rules_.value(*value)});
      return rules_.container('[', members, ']');
    }
    for (size_t i = 0; i <= prefix && i < members.count.most; ++i) {
      const Expression item = translate(schema.item(i));
      if (!item) break;
      if (i < prefix) members.listed.push_back({*item});
      if (i == prefix) members.extra = item;
    }
    return rules_.container('[', members, ']');
  }

  Expression object(const Conjunction& schema) {
    const Conjunction name_schema = schema.property_names();
    if (name_schema.open_choice() != nullptr) {
      refuse(schema.first([](const Schema& part) { return part.property_names != nullptr; }),
             "propertyNames", "'anyOf' and 'oneOf' cannot be enforced in it");
    }
    std::vector<std::string> names;
    std::map<std::string, bool> is_required;
    const auto list = [&](const std::vector<std::string>& more, bool required) {
      for (const std::string& name : more) {
        budget_.spend(8 + name.size() / 4);
        if (!is_required.contains(name)) names.push_back(name);
        is_required[name] |= required;
      }
    };
    for (const Schema* part : schema.parts()) list(part->property_order, false);
    for (const Schema* part : schema.parts()) list(part->required, true);

    Members members{.extras_may_merge = true, .count = schema.count(&Schema::property_count)};
    for (const std::string& name : names) {
      const Json key{Json::Kind::string, name};
      const Expression value =
          name_schema.admits(key) ? translate(schema.property(name)) : std::nullopt;
      if (!value && is_required[name]) return std::nullopt;
      if (!value) continue;
      members.listed.push_back({rules_.member(rules_.value(key), *value), is_required[name]});
    }
    members.extra = extra_property(schema, names, members.count.least > members.listed.size());
    if (members.extra && members.count.least > members.listed.size() + 1) {
      refuse(schema.first([](const Schema& part) { return part.property_count.least > 1; }),
             "minProperties", "the names of unlisted properties cannot be kept distinct");
    }
    return rules_.container('{', members, '}');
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

  /// A property that is not listed. One that no pattern names is offered only if the schema asks
  /// for it, or `needs` it, or lists none: left free, models add properties without end.
  Expression extra_property(const Conjunction& schema, const std::vector<std::string>& listed,
                            bool needs) {
    std::vector<const Schema::PatternProperty*> patterns;
    bool lists = false;
    for (const Schema* part : schema.parts()) {
      lists |= part->lists_properties;
      needs |= part->additional_properties != nullptr;
      for (const auto& pattern : part->pattern_properties) patterns.push_back(&pattern);
      if (patterns.size() > kMaxNamePatterns) {
        refuse(*part, "patternProperties", format("there are more than {}", kMaxNamePatterns));
      }
    }
    std::vector<Expression> options;
    // Bit i says whether the name matches pattern i.
    for (unsigned matched = lists && !needs ? 1 : 0; matched < 1U << patterns.size(); ++matched) {
      const Conjunction value_schema = unlisted_value(schema, matched);
      if (value_schema.types() == 0) continue;
      std::optional<Automaton> names = unlisted_names(schema.property_names(), listed);
      for (size_t i = 0; i < patterns.size(); ++i) {
        const Automaton& set = patterns[i]->names;
        names = narrowed(names, (matched >> i & 1) != 0 ? set : complement(budget_, set));
      }
      const Expression key = names ? rules_.string(*names) : rules_.any_string({});
      const Expression value = key ? translate(value_schema) : std::nullopt;
      if (value) options.emplace_back(rules_.member(*key, *value));
    }
    return rules_.any_of(options);
  }

  Conjunction unlisted_value(const Conjunction& schema, unsigned matched) {
    Conjunction value(budget_);
    for (const Schema* part : schema.parts()) {
      bool named = false;
      for (const Schema::PatternProperty& pattern : part->pattern_properties) {
        if ((matched & 1) != 0) value.add(pattern.value);
        named |= (matched & 1) != 0;
        matched >>= 1;
      }
      if (!named) value.add(part->additional_properties);
    }
    return value;
  }

  Budget& budget_;
  JsonRules rules_;
  std::map<std::vector<const void*>, Translation> translations_;
  /// The rules that refer to themselves.
  std::map<std::string, const Schema*> recursive_;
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
    return Translator(rule_name, budget).translate_root(schemas.front(), std::string(rule_name));
  } catch (const Error& error) {
    fail("JSON schema: {}", error.what());
  }
}

}  // namespace suri
