#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "sampling/grammar/automaton.h"
#include "sampling/grammar/json.h"

namespace suri::grammar {

/// A GBNF sequence, or nothing if no text would match it.
using Expression = std::optional<std::string>;

/// The members of an array or an object.
struct Members {
  struct Member {
    std::string text;
    bool required = false;
  };

  std::vector<Member> listed;
  /// Whether leaving a listed member out ends the list.
  bool positional = false;
  /// Any number of these may follow.
  Expression extra;
  /// Extras may repeat a name, so only the first counts towards `count.least`.
  bool extras_may_merge = false;
  /// At least one extra follows.
  bool needs_extra = false;
  /// The matcher keeps the members of this array distinct. See `DistinctItems`.
  bool is_set = false;
  Count count;
};

/// Writes GBNF rules for JSON's syntax. Equal rules are written once.
class JsonRules {
 public:
  JsonRules(std::string_view name, Budget& budget);

  /// A name for `define`.
  std::string reserve();
  void define(const std::string& name, const std::string& body);
  /// One rule for those of `options` that can match.
  Expression any_of(const std::vector<Expression>& options);

  /// Inside a set, equal values must look the same, so `in_set` allows fewer spellings.
  std::string value(const Json& value, bool in_set = false);
  std::string any_number(bool with_fraction);
  Expression number(const Automaton& numerals) { return walk(numerals, false); }
  Expression any_string(Count length, bool in_set);
  Expression string(const Automaton& contents);
  std::string member(const std::string& key, const std::string& value);
  Expression container(char open, const Members& members, char close);

  const std::string& text() const { return text_; }

 private:
  std::string rule(const std::string& body);
  std::string space();
  /// `member`, when `count` have come before it.
  std::string separated(const std::string& member, size_t count, bool is_set = false);
  Expression extras(const Members& members, uint32_t count);
  std::string string_character(const CharacterSet& set);
  Expression walk(const Automaton& automaton, bool in_string);

  std::string prefix_;
  Budget& budget_;
  std::string text_;
  size_t names_ = 0;
  std::map<std::string, std::string> by_body_;
};

}  // namespace suri::grammar
