#include "text/chat/call_grammar.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "text/chat/gbnf_text.h"
#include "text/chat/json_scanner.h"

namespace suri::chat {
namespace {

using Shape = ParameterSchema::Shape;

/// A grammar needs a rule for each set of arguments that it remembers having seen.
constexpr size_t kMaxRemembered = 6;
/// Of values that are written in the model's own notation. Deeper ones are JSON.
constexpr int kMaxNotationDepth = 6;
/// JSON can do without splitting a schema, which copies it for each parameter with a reference.
constexpr size_t kMaxCopiedBytes = 64 << 10;

constexpr std::string_view kComma = R"("," suri-gap)";

}  // namespace

void add_alternative(std::string& alternatives, std::string_view alternative) {
  if (!alternatives.empty()) alternatives += " | ";
  alternatives += alternative;
}

CallGrammar::CallGrammar(const ReplySyntax& syntax, const GrammarWriters& writers,
                         std::string& rules)
    : syntax_(syntax), format_(syntax.call.arguments), writers_(writers), rules_(rules) {
  // Bounded, or a model that wants to write something else could write spaces for ever.
  rules_ += R"(
suri-space ::= [ \t\n]{0,4}
suri-gap ::= (" " | "\n" [ \t]{0,40})?
)";
}

std::string CallGrammar::define(std::string_view expression) {
  const auto [named, is_new] = names_.emplace(expression, format("suri-{}", rule_count_));
  if (is_new) rules_ += format("\nsuri-{} ::= {}\n", rule_count_++, expression);
  return named->second;
}

std::string CallGrammar::json(const std::string& schema) {
  const std::string key = "schema " + schema;
  if (const auto known = names_.find(key); known != names_.end()) return known->second;
  const std::string name = format("suri-{}", rule_count_++);
  rules_ += '\n' + writers_.schema_rules(schema, name);
  return names_[key] = name;
}

std::string CallGrammar::written(Atoms atoms, const Filling& filling) const {
  std::string expression;
  std::string text;
  for (const Atom& atom : atoms) {
    std::string open;
    if (atom.text == kIdHole) open = "[a-zA-Z0-9_]{1,32}";
    if (atom.text == kNumberHole) open = "[0-9]{1,4}";
    if (atom.text == kKeyHole && filling.key.empty()) open = "[a-zA-Z0-9_.-]+";
    if (atom.text == kTypeHole && filling.type.empty()) {
      for (const std::string& type : format_.other_types) add_alternative(open, literal(type));
      if (open.empty()) open = "[a-z]{1,16}";
    }
    if (open.empty()) {
      text += spell({&atom, 1}, filling);
    } else {
      expression += format("{} ({}) ", literal(text), open);
      text.clear();
    }
  }
  return expression + literal(text);
}

std::string CallGrammar::until(Atoms closer, const Filling& filling) {
  const Markup edge = tight(closer);
  return format("{} {}", define(text_without({telltale(edge)})), written(edge, filling));
}

std::string CallGrammar::calls(std::string_view only_name) {
  const CallFormat& call = syntax_.call;
  std::string bodies;
  for (const auto& [name, tool] : syntax_.tools->by_name) {
    if (!only_name.empty() && name != only_name) continue;
    std::string heads;
    for (const Markup& head : call.heads) add_alternative(heads, written(head, {name}));
    try {
      add_alternative(bodies, format("({}) {} {}", heads,
                                     syntax_.enforces(tool) ? arguments(tool) : any_arguments(),
                                     written(call.tail, {name})));
    } catch (const Error& error) {
      fail("the tool \"{}\": {}", name, error.what());
    }
  }
  std::string list = define(bodies);
  if (call.separator && only_name.empty() && syntax_.allows_parallel_calls) {
    list = format("{0} ({1} {0})*", list,
                  is_blank(*call.separator) ? "suri-space" : written(*call.separator));
  }
  // Left free, a model may begin with the head, and must be able to go on from there.
  const bool may_lack_opener = syntax_.has_free_content && is_distinctive(call.heads[0]);
  return format("({}){} {} {}", written(call.opener), may_lack_opener ? "?" : "", list,
                written(call.closer));
}

std::string CallGrammar::arguments(const Tool& tool) {
  const auto split = [&] {
    const int depth = format_.has_raw_strings() ? kMaxNotationDepth : 0;
    std::string inner = members(split_schema(*syntax_.tools, tool, depth));
    if (format_.notation == Notation::tags) return inner;
    return format("{} suri-gap {} suri-gap {}", literal(format_.brackets.substr(0, 1)), inner,
                  literal(format_.brackets.substr(1)));
  };
  if (format_.notation != Notation::json) return split();
  // The grammar of a whole schema can say more, but fixes the order of its members.
  const bool has_references = tool.schema.find("\"$ref\"") != std::string::npos;
  if (tool.is_open || tool.parameters.size() < 2 ||
      (has_references && tool.schema.size() * tool.parameters.size() > kMaxCopiedBytes)) {
    return json(tool.schema);
  }
  try {
    return split();
  } catch (const Error&) {
    return json(tool.schema);
  }
}

/// In any order. The grammar remembers the required ones, and as many others as it can afford; the
/// rest may repeat. Too many required ones come in the schema's order.
std::string CallGrammar::members(std::span<const ParameterSchema> parameters) {
  std::vector<const ParameterSchema*> sorted;
  for (const ParameterSchema& parameter : parameters) sorted.push_back(&parameter);
  const auto required = static_cast<size_t>(
      std::stable_partition(sorted.begin(), sorted.end(),
                            [](const ParameterSchema* each) { return each->is_required; }) -
      sorted.begin());
  const size_t remembered = std::max(required, std::min(sorted.size(), kMaxRemembered));
  std::vector<std::string> rules;
  std::string others;
  for (const ParameterSchema* parameter : sorted) {
    const std::string rule = define(member(*parameter));
    if (rules.size() < remembered) {
      rules.push_back(rule);
    } else {
      add_alternative(others, rule);
    }
  }
  const std::string comma =
      format_.notation == Notation::tags ? written(format_.separator) : std::string(kComma);
  const std::string extras = others.empty() ? "" : define(format("({} ({}))*", comma, others));
  if (required > kMaxRemembered) {
    std::string sequence = others.empty() ? "" : format("(({}) {})*", others, comma);
    for (const std::string& rule : rules) {
      sequence += format(" {} {} {}", &rule == rules.data() ? "" : comma, rule, extras);
    }
    return sequence;
  }

  // By the set that has been written, one bit each: all that may follow it.
  const size_t needed = (size_t{1} << required) - 1;
  std::vector<std::string> rests(size_t{1} << remembered);
  std::string next;
  for (size_t seen = rests.size(); seen-- > 0;) {
    next.clear();
    for (size_t index = 0; index < remembered; ++index) {
      const size_t more = seen | size_t{1} << index;
      if (more != seen) add_alternative(next, format("{} {}", rules[index], rests[more]));
    }
    const char* may_end = (seen & needed) == needed ? "?" : "";
    rests[seen] =
        next.empty() ? extras : define(format("{} ({} ({})){}", extras, comma, next, may_end));
  }
  if (!others.empty()) add_alternative(next, format("({}) {}", others, rests[0]));
  return next.empty() ? literal("") : format("({}){}", next, required == 0 ? "?" : "");
}

std::string CallGrammar::member(const ParameterSchema& parameter) {
  if (format_.notation != Notation::tags) {
    const bool is_json = format_.notation == Notation::json;
    const std::string key =
        is_json ? json_quoted(parameter.name) + ':' : parameter.name + format_.assignment;
    return format("{} suri-gap ({})", literal(key), value(parameter));
  }
  const bool is_text = parameter.shape == Shape::text && !format_.has_json_values;
  const Filling filling{.key = parameter.name,
                        .type = is_text ? std::string_view(format_.text_type) : ""};
  const std::string before = written(format_.before_value, filling);
  if (is_text && parameter.choices.empty())
    return before + ' ' + until(format_.after_value, filling);
  std::string values = is_text ? "" : value(parameter);
  if (is_text) {
    for (const std::string& choice : parameter.choices) add_alternative(values, literal(choice));
  }
  return format("{} ({}) {}", before, values, written(format_.after_value, filling));
}

std::string CallGrammar::value(const ParameterSchema& parameter) {
  if (parameter.shape == Shape::json) return json(parameter.schema);
  if (parameter.shape == Shape::text) return quoted(parameter);
  if (parameter.shape == Shape::boolean) {
    // Outside JSON, templates often print these as Python does.
    return format_.notation == Notation::json ? R"("true" | "false")"
                                              : R"([tT] "rue" | [fF] "alse")";
  }
  if (parameter.shape == Shape::record) {
    return format(R"("{{" suri-gap {} suri-gap "}}")", members(parameter.parts));
  }
  return format(R"x("[" suri-gap ({0} ({1} {0})*)? suri-gap "]")x",
                define(value(parameter.parts[0])), kComma);
}

std::string CallGrammar::quoted(const ParameterSchema& parameter) {
  const std::string& quote = format_.quote;
  std::string forms;
  for (const std::string& choice : parameter.choices) {
    if (!format_.has_raw_strings()) add_alternative(forms, literal(json_quoted(choice)));
    if (format_.has_raw_strings() ||
        (quote == "'" && choice.find_first_of("'\\") == std::string::npos)) {
      add_alternative(forms, literal(format("{0}{1}{0}", quote, choice)));
    }
  }
  if (!forms.empty()) return forms;
  if (format_.has_raw_strings()) return literal(quote) + ' ' + until(markup(quote));
  forms = json(R"({"type": "string"})");
  if (quote == "'") add_alternative(forms, R"("'" ([^'\\] | "\\" ['"\\nrt])* "'")");
  return forms;
}

/// For a tool whose calls need only be well formed.
std::string CallGrammar::any_arguments() {
  if (!any_arguments_.empty()) return any_arguments_;
  if (format_.notation == Notation::json) return any_arguments_ = json(R"({"type": "object"})");
  if (format_.notation == Notation::tags) {
    const std::string argument = define(format(
        "({} | {}) {}", written(format_.before_value),
        written(format_.before_value, {.type = format_.text_type}), until(format_.after_value)));
    return any_arguments_ = format("({0} ({1} {0})*)?", argument, written(format_.separator));
  }
  const std::string any_member =
      format(R"(([a-zA-Z0-9_.-]+ | {}) [:=] suri-gap suri-any)", json(R"({"type": "string"})"));
  const std::string any_members =
      define(format("suri-gap ({0} ({1} {0})*)? suri-gap", any_member, kComma));
  const std::string scalars = json(R"({"type": ["number", "boolean", "null"]})");
  const std::string strings = quoted({});
  rules_ += format(R"(
suri-any ::= {0} | {1} | "True" | "False" | "None" | "{{" {2} "}}" | "[" (suri-any ({3} suri-any)*)? "]"
)",
                   scalars, strings, any_members, kComma);
  return any_arguments_ = format("{} {} {}", literal(format_.brackets.substr(0, 1)), any_members,
                                 literal(format_.brackets.substr(1)));
}

}  // namespace suri::chat
