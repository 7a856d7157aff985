#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "text/chat/syntax.h"

namespace suri::chat {

/// The functions of sampling/grammar/schema.h, which this layer may not include.
struct GrammarWriters {
  /// All of its calls draw on one budget.
  std::function<std::string(std::string_view schema_json, std::string_view rule_name)> schema_rules;
  std::string (*literal)(std::string_view text);
};

void add_alternative(std::string& alternatives, std::string_view alternative);

/// Writes GBNF for a reply's calls. Each method returns an expression, and adds the rules that it
/// refers to. Their names start with "suri-", to keep clear of those in a client's grammar.
class CallGrammar {
 public:
  CallGrammar(const ReplySyntax& syntax, const GrammarWriters& writers, std::string& rules);

  /// Of the tool with this name, or of any if it is empty. Throws `Error` if a schema cannot be
  /// enforced.
  std::string calls(std::string_view only_name);

  std::string written(Atoms atoms, const Filling& filling = {}) const;
  /// Any text, up to and including the first `closer`.
  std::string until(Atoms closer, const Filling& filling = {});
  std::string define(std::string_view expression);

 private:
  std::string literal(std::string_view text) const { return writers_.literal(text); }
  std::string json(const std::string& schema);
  std::string arguments(const Tool& tool);
  std::string any_arguments();
  std::string members(std::span<const ParameterSchema> parameters);
  std::string member(const ParameterSchema& parameter);
  std::string value(const ParameterSchema& parameter);
  std::string quoted(const ParameterSchema& parameter);

  const ReplySyntax& syntax_;
  const ArgumentFormat& format_;
  const GrammarWriters& writers_;
  std::string& rules_;
  int rule_count_ = 0;
  /// The names of the rules so far, by expression or schema.
  std::map<std::string, std::string, std::less<>> names_;
  std::string any_arguments_;
};

}  // namespace suri::chat
