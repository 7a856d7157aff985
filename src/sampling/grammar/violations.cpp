#include "sampling/grammar/violations.h"

#include <algorithm>

namespace suri::grammar {
namespace {

/// No value is written just to be longer than this.
constexpr uint32_t kLongestExceeded = 4096;
/// A `oneOf` with more branches is failed only by matching none, as the pairs are too many.
constexpr size_t kMaxPairedBranches = 8;

class ViolationFinder {
 public:
  ViolationFinder(const Conjunction& context, const Exclusion& exclusion, DerivedSchemas& derived)
      : context_(context),
        exclusion_(exclusion),
        origin_(exclusion.origin),
        derived_(derived),
        budget_(context.budget()),
        types_(context.types()) {
    if ((types_ & kObject) != 0) names_ = context.listed_names();
    listed_.insert(names_.begin(), names_.end());
  }

  Violations find() && {
    std::vector<const Schema*> parts = context_.validating(exclusion_.schema).parts();
    const std::vector<const Schema*>& held = context_.parts();
    budget_.spend(parts.size() * held.size() / 8);
    std::erase_if(parts, [&](const Schema* part) {
      return std::find(held.begin(), held.end(), part) != held.end();
    });
    if (const std::string* name = unoffered_requirement(parts)) {
      return {{derived_.without_property(origin_, *name)}};
    }
    for (const Schema* part : parts) {
      break_type(*part);
      for (const Schema::Values& values : part->value_lists) break_values(values);
      break_logic(*part);
      if ((types_ & kNumber) != 0) break_number(*part);
      if ((types_ & kString) != 0) break_string(*part);
      if ((types_ & kArray) != 0) break_array(*part);
      if ((types_ & kObject) != 0) break_object(*part);
    }
    return std::move(found_);
  }

 private:
  /// A property that a rival requires and the object does not list. Leaving it out costs nothing.
  const std::string* unoffered_requirement(const std::vector<const Schema*>& parts) const {
    if (!exclusion_.is_rival || types_ != kObject) return nullptr;
    for (const Schema* part : parts) {
      budget_.spend(part->required.size());
      for (const std::string& name : part->required) {
        if (!listed_.contains(name)) return &name;
      }
    }
    return nullptr;
  }

  void add(const Schema* violation, bool is_offered = true) {
    (is_offered || !exclusion_.is_rival ? found_.usual : found_.last_resorts).push_back(violation);
  }

  void add_new(const DerivedSchemas::Name& name, Types types,
               const std::function<void(Schema&)>& fill = {}) {
    if ((types & types_) != 0) add(derived_.make(origin_, name, types, fill));
  }

  const Schema* negation(const Schema* schema) {
    return derived_.negation({origin_, schema, exclusion_.is_rival});
  }

  static void limit_numbers(Schema& schema, Automaton set, size_t digits = 1) {
    schema.number_sets.push_back(std::move(set));
    schema.digits = digits;
  }

  /// A long number could round to a multiple when it is read, or divided by a fraction.
  Automaton non_multiples(std::string_view step) {
    const size_t digits = step.find('.') == std::string_view::npos ? 15 : 12;
    return intersect(budget_,
                     intersect(budget_, short_numerals(budget_), numerals(budget_, digits, digits)),
                     complement(budget_, multiples_of(budget_, step)));
  }

  void add_types(Types types) {
    add_new({nullptr, "types", std::to_string(types)}, types, [&](Schema& schema) {
      if ((types & kNumber) == kFraction) limit_numbers(schema, non_multiples("1"));
    });
  }

  void break_type(const Schema& part) { add_types(kAnyType & ~part.types); }

  void break_values(const Schema::Values& values) {
    static const Json truths[] = {{Json::Kind::boolean, "true"}, {Json::Kind::boolean, "false"}};
    budget_.spend(values.in_order.size());
    std::map<Json::Kind, std::vector<const Json*>> by_kind;
    for (const Json* value : values.in_order) by_kind[value->kind].push_back(value);
    Types untouched = kAnyType;
    for (const auto& entry : by_kind) {
      constexpr Types kByKind[] = {kNull, kBoolean, kNumber, kString, kArray, kObject};
      const Types types = kByKind[static_cast<int>(entry.first)];
      untouched &= ~types;
      if (types == kNull || types == kBoolean) continue;
      add_new({&values, "other", std::to_string(types)}, types,
              [&](Schema& schema) { leave_out(entry.second, schema); });
    }
    for (const Json& truth : truths) {
      if ((types_ & ~untouched & kBoolean) != 0 && !values.identities.contains(truth.text)) {
        add(derived_.constant(origin_, truth));
      }
    }
    add_types(untouched);
  }

  /// The values all have the schema's type.
  void leave_out(const std::vector<const Json*>& values, Schema& schema) {
    std::vector<std::string> decimals;
    std::vector<std::u32string> words;
    for (const Json* value : values) {
      if (schema.types == kNumber) {
        decimals.push_back(value->decimal);
      } else if (schema.types == kString) {
        words.push_back(decode_utf8(value->text).value());
      } else {
        schema.exclusions.push_back({origin_, derived_.spelled_out(origin_, *value)});
      }
    }
    if (!decimals.empty()) limit_numbers(schema, numerals_other_than(budget_, decimals));
    if (!words.empty()) schema.pattern = complement(budget_, one_of(budget_, std::move(words)));
  }

  /// `detail` tells this violation from the others of `keyword`.
  void add_all(const void* keyword, const std::string& detail,
               const std::vector<const Schema*>& parts) {
    add_new({keyword, exclusion_.is_rival ? "all, for a rival" : "all", detail}, kAnyType,
            [&](Schema& schema) {
              schema.constrains = false;
              schema.all_of = parts;
            });
  }

  void break_logic(const Schema& part) {
    for (const Exclusion& exclusion : part.exclusions) add(exclusion.schema);
    for (const Condition& condition : part.conditions) {
      if (condition.then != nullptr) {
        add_all(&condition, "then", {condition.test, negation(condition.then)});
      }
      if (condition.otherwise != nullptr) {
        add_all(&condition, "else", {negation(condition.test), negation(condition.otherwise)});
      }
    }
    for (const Choice& choice : part.choices) {
      const std::vector<const Schema*>& branches = choice.branches;
      std::vector<const Schema*> none;
      none.reserve(branches.size());
      for (const Schema* branch : branches) none.push_back(negation(branch));
      add_all(&choice, "none", none);
      if (!choice.exclusive || branches.size() > kMaxPairedBranches) continue;
      for (size_t i = 0; i < branches.size(); ++i) {
        for (size_t j = 0; j < i; ++j) {
          add_all(&choice, format("{} and {}", j, i), {branches[j], branches[i]});
        }
      }
    }
  }

  void break_number(const Schema& part) {
    for (const Bound& bound : part.bounds) {
      add_new({&bound, "bound", ""}, kNumber, [&](Schema& schema) {
        const Bound opposite{bound.number, bound.decimal, -bound.side, !bound.exclusive};
        limit_numbers(schema, within(budget_, opposite), bound.decimal.size());
      });
    }
    if (part.step.empty()) return;
    add_new({&part, "step", ""}, kNumber,
            [&](Schema& schema) { limit_numbers(schema, non_multiples(part.step)); });
  }

  void break_count(const Schema& part, Count Schema::*which, Types type) {
    const Count& count = part.*which;
    if (count.least > 0) {
      add_new({&count, "fewer", ""}, type,
              [&](Schema& schema) { (schema.*which).most = count.least - 1; });
    }
    if (count.most < kLongestExceeded) {
      add_new({&count, "more", ""}, type,
              [&](Schema& schema) { (schema.*which).least = count.most + 1; });
    }
  }

  void break_string(const Schema& part) {
    break_count(part, &Schema::length, kString);
    if (!part.pattern) return;
    add_new({&part, "pattern", ""}, kString,
            [&](Schema& schema) { schema.pattern = complement(budget_, *part.pattern); });
  }

  void break_array(const Schema& part) {
    break_count(part, &Schema::item_count, kArray);
    const size_t prefix = part.prefix_items.size();
    for (size_t i = 0; i < prefix; ++i) {
      add(derived_.with_item(origin_, i, negation(part.prefix_items[i])));
    }
    for (size_t i = prefix; part.items != nullptr && i < prefix + kSearchedItems; ++i) {
      add(derived_.with_item(origin_, i, negation(part.items)));
      // If this item is sure to break it, there is no need for a later one to.
      if (context_.item(i).rules_out(part.items)) break;
    }
    if (part.contains == nullptr) return;
    const Schema* other = negation(part.contains);
    add_new({other, "items", ""}, kArray, [&](Schema& schema) { schema.items = other; });
  }

  void break_object(const Schema& part) {
    break_count(part, &Schema::property_count, kObject);
    const std::set<std::string_view> required(part.required.begin(), part.required.end());
    for (const std::string& name : part.required) {
      // One violation covers both a wrong value and no value.
      const auto value = part.properties.find(name);
      const bool may_be_wrong =
          value != part.properties.end() && (listed_.contains(name) || !exclusion_.is_rival);
      add(may_be_wrong ? derived_.with_property(origin_, name, negation(value->second), false)
                       : derived_.without_property(origin_, name));
    }
    const auto break_property = [&](const std::string& name, bool is_listed) {
      const auto own = part.properties.find(name);
      for (const Schema* value : property_schemas(budget_, part, name)) {
        if (required.contains(name) && own != part.properties.end() && own->second == value)
          continue;
        add(derived_.with_property(origin_, name, negation(value), true), is_listed);
      }
    };
    const Conjunction allowed_names = context_.validating(part.property_names);
    for (const std::string& name : names_) {
      break_property(name, true);
      if (part.property_names != nullptr &&
          !allowed_names.admits_wholly({Json::Kind::string, name})) {
        add(derived_.with_property(origin_, name, nullptr, true));
      }
    }
    for (const std::string& name : part.property_order) {
      if (!listed_.contains(name)) break_property(name, false);
    }
    break_unlisted(part);
  }

  /// With a property that the value's own schema does not list.
  void break_unlisted(const Schema& part) {
    bool is_offered = context_.offers_extras();
    for (const Schema* own : context_.parts()) {
      const Schema* extra = own->additional_properties;
      if (extra != nullptr && extra->types == 0 && own->pattern_properties.empty()) return;
      is_offered |= !own->pattern_properties.empty();
    }
    const auto add_extra = [&](const Schema* value, const std::function<Automaton()>& names) {
      const Schema* wrong = negation(value);
      add(derived_.make(origin_, {wrong, "extra", ""}, kObject,
                        [&](Schema& schema) {
                          schema.needed_extra = {names(), wrong};
                        }),
          is_offered);
    };
    for (const Schema::PatternProperty& pattern : part.pattern_properties) {
      add_extra(pattern.value, [&] { return pattern.names; });
    }
    if (part.additional_properties != nullptr) {
      add_extra(part.additional_properties, [&] { return additional_names(part); });
    }
    if (part.property_names == nullptr) return;
    const Schema* wrong = negation(part.property_names);
    add_new({wrong, "names", ""}, kObject, [&](Schema& schema) {
      schema.property_names = wrong;
      schema.property_count.least = 1;
    });
  }

  /// The names that the part's `additionalProperties` is for.
  Automaton additional_names(const Schema& part) {
    std::vector<std::u32string> words;
    words.reserve(part.property_order.size());
    for (const std::string& name : part.property_order) words.push_back(decode_utf8(name).value());
    Automaton names = complement(budget_, one_of(budget_, std::move(words)));
    for (const Schema::PatternProperty& pattern : part.pattern_properties) {
      names = intersect(budget_, names, complement(budget_, pattern.names));
    }
    return names;
  }

  const Conjunction& context_;
  const Exclusion& exclusion_;
  const Origin& origin_;
  DerivedSchemas& derived_;
  Budget& budget_;
  Types types_;
  /// The properties that the context lists, in order and as a set.
  std::vector<std::string> names_;
  std::set<std::string_view> listed_;
  Violations found_;
};

}  // namespace

Violations find_violations(const Conjunction& context, const Exclusion& exclusion,
                           DerivedSchemas& derived) {
  return ViolationFinder(context, exclusion, derived).find();
}

}  // namespace suri::grammar
