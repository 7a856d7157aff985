#include "sampling/grammar/json_rules.h"

#include <algorithm>

#include "base/error.h"
#include "sampling/grammar/gbnf.h"
#include "sampling/grammar/schema.h"

namespace suri::grammar {
namespace {

constexpr std::string_view kNothing = R"("")";
constexpr std::string_view kQuote = R"("\"")";

std::string class_text(const CharacterSet& set) {
  const auto spelled = [](char32_t c) {
    if (is_letter(c) || is_digit(c)) return std::string(1, static_cast<char>(c));
    return c < 0x100 ? format("\\x{:02X}", uint32_t{c}) : format("\\U{:08X}", uint32_t{c});
  };
  std::string text = "[";
  for (const Range range : set.ranges()) {
    text += spelled(range.first);
    if (range.last != range.first) text += "-" + spelled(range.last);
  }
  return text + "]";
}

CharacterSet escaped_characters() { return {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}}; }

std::string repetition(Count count) {
  if (count.most == kUnbounded) return format("{{{},}}", count.least);
  return format("{{{},{}}}", count.least, count.most);
}

Count fewer(Count count, uint32_t by) {
  return {count.least - std::min(count.least, by),
          count.most == kUnbounded ? kUnbounded : count.most - by};
}

void add_option(std::string& options, std::string_view option) {
  options.append(options.empty() ? "" : " | ").append(option);
}

}  // namespace

JsonRules::JsonRules(std::string_view name, Budget& budget)
    : prefix_(format("{}--", name)), budget_(budget) {}

std::string JsonRules::reserve() { return format("{}{}", prefix_, ++names_); }

void JsonRules::define(const std::string& name, const std::string& body) {
  text_ += format("{} ::= {}\n", name, body);
  if (text_.size() > kMaxGbnfBytes) {
    fail("it is too complex: its grammar is larger than {}", format_bytes(kMaxGbnfBytes));
  }
}

std::string JsonRules::rule(const std::string& body) {
  budget_.spend(4 + body.size() / 16);
  std::string& name = by_body_[body];
  if (name.empty()) define(name = reserve(), body);
  return name;
}

Expression JsonRules::any_of(const std::vector<Expression>& options) {
  std::string body;
  for (const Expression& option : options) {
    if (option) add_option(body, *option);
  }
  if (body.empty()) return std::nullopt;
  return body.find(' ') == std::string::npos ? body : rule(body);
}

// Bounded, so that a model cannot write white space for ever.
std::string JsonRules::space() { return rule(R"((" " | "\n" "\n"? [ \t]{0,40})?)"); }

std::string JsonRules::separated(const std::string& member, size_t count, bool is_set) {
  const char* comma = is_set ? R"(@"," )" : R"("," )";
  return format("{}{} {}", count > 0 ? comma : "", space(), member);
}

std::string JsonRules::member(const std::string& key, const std::string& value) {
  return format(R"({} ":" " "? {})", key, value);
}

std::string JsonRules::value(const Json& value, bool in_set) {
  if (value.kind == Json::Kind::number && in_set) {
    return gbnf_literal(value.number == 0 ? "0" : value.decimal);
  }
  if (value.kind == Json::Kind::string) return gbnf_literal(json_quoted(value.text));
  if (value.kind < Json::Kind::string) return gbnf_literal(value.text);
  const bool is_array = value.kind == Json::Kind::array;
  std::string body;
  for (size_t i = 0; i < value.items.size(); ++i) {
    const std::string item = this->value(value.items[i], in_set);
    body += separated(is_array ? item : member(gbnf_literal(json_quoted(value.keys[i])), item), i);
    body += ' ';
  }
  return rule(
      format(R"("{}" {}{} "{}")", is_array ? '[' : '{', body, space(), is_array ? ']' : '}'));
}

std::string JsonRules::any_number(bool with_fraction) {
  std::string integer = rule(R"("-"? ("0" | [1-9] [0-9]{0,18}))");
  if (!with_fraction) return integer;
  return rule(integer + R"( ("." [0-9]{1,19})? ([eE] [-+]? [0-9]{1,2})?)");
}

Expression JsonRules::any_string(Count length, bool in_set) {
  if (length.least > length.most) return std::nullopt;
  const std::string character =
      in_set
          ? string_character(CharacterSet::all())
          : rule(
                R"([^"\\\x00-\x1F] | "\\" (["\\/bfnrt] | "u" ([0-9a-cA-CefEF] [0-9a-fA-F]{3} | [dD] )"
                R"(([0-7] | [89abAB] [0-9a-fA-F]{2} "\\u" [dD] [c-fC-F]) [0-9a-fA-F]{2})))");
  return rule(format("{0} {1}{2} {0}", kQuote, character, repetition(length)));
}

Expression JsonRules::string(const Automaton& contents) {
  const Expression start = walk(contents, true);
  if (!start) return std::nullopt;
  return rule(format("{0} {1} {0}", kQuote, *start));
}

// Each character has one spelling, so that an escape cannot disguise a listed property's name.
std::string JsonRules::string_character(const CharacterSet& set) {
  const CharacterSet escaped = set & escaped_characters();
  if (escaped.empty()) return set.ranges().size() == 1 ? class_text(set) : rule(class_text(set));
  const CharacterSet raw = set & ~escaped;
  std::string escapes;
  std::string& name = by_body_["escapes of " + class_text(escaped)];
  if (name.empty()) {
    for (char c = 0; c <= '\\'; ++c) {
      if (!escaped.contains(c)) continue;
      const std::string quoted = json_quoted({&c, 1});
      add_option(escapes, gbnf_literal(quoted.substr(2, quoted.size() - 3)));
    }
    name = rule(format(R"("\\" ({}))", escapes));
  }
  return raw.empty() ? name : rule(format("{} | {}", class_text(raw), name));
}

// A rule for each state, which ends by calling the next.
Expression JsonRules::walk(const Automaton& automaton, bool in_string) {
  if (automaton.empty()) return std::nullopt;
  constexpr char kName = '\1';  // stands for the automaton's name until it has one
  std::string rules;
  for (size_t id = 0; id < automaton.states.size(); ++id) {
    const Automaton::State& state = automaton.states[id];
    std::string options(state.accepts ? kNothing : "");
    for (const Automaton::Edge& edge : state.edges) {
      const std::string on = in_string ? string_character(edge.on) : class_text(edge.on);
      add_option(options, format("{} {}-{}", on, kName, edge.to));
    }
    rules += format("{}-{} ::= {}\n", kName, id, options);
  }
  std::string& name = by_body_[rules];
  if (name.empty()) {
    name = reserve();
    for (const char c : rules) text_ += c == kName ? name : std::string(1, c);
    define(name, name + "-0");
  }
  return name;
}

Expression JsonRules::extras(const Members& members, uint32_t count) {
  if (count > members.count.most) return std::nullopt;
  Count left = fewer(members.count, count);
  if (members.needs_extra) left.least = std::max(left.least, 1U);
  if (!members.extra || left.most == 0)
    return left.least == 0 ? Expression(kNothing) : std::nullopt;
  if (members.extras_may_merge && left.least > 1) return std::nullopt;
  return rule(format("({} ({}){}){}", separated(*members.extra, count, members.is_set),
                     separated(*members.extra, 1, members.is_set), repetition(fewer(left, 1)),
                     left.least == 0 ? "?" : ""));
}

Expression JsonRules::container(char open, const Members& members, char close) {
  const Count count = members.count;
  if (count.least > count.most) return std::nullopt;
  const size_t size = members.listed.size();
  // Members are counted only as far as a limit, or the first comma, can tell the difference.
  const bool most_matters = members.extra ? count.most != kUnbounded : count.most < size;
  const size_t top = std::max<size_t>(1, most_matters ? size : std::min<size_t>(count.least, size));

  // rest[n] matches the members from the i-th on, when n have come before.
  std::vector<Expression> rest(top + 1);
  const auto can_precede = [&](size_t n, size_t i) {
    return members.positional ? n == std::min(i, top) : n <= i;
  };
  for (size_t n = 0; n <= top; ++n) {
    if (can_precede(n, size)) rest[n] = extras(members, n);
  }
  for (size_t i = size; i-- > 0;) {
    const Members::Member& member = members.listed[i];
    budget_.spend(top);
    for (size_t n = 0; n <= top; ++n) {
      if (!can_precede(n, i)) continue;
      const Expression& after = rest[std::min(n + 1, top)];
      const Expression with =
          after ? Expression(separated(member.text, n, members.is_set) + " " + *after)
                : std::nullopt;
      Expression without = member.required ? std::nullopt : rest[n];
      if (members.positional) without = count.holds(i) ? Expression(kNothing) : std::nullopt;
      rest[n] = any_of({with, without});
    }
  }
  if (!rest[0]) return std::nullopt;
  const char* mark = members.is_set ? "@" : "";
  return rule(format(R"({0}"{1}" {2} {3} {0}"{4}")", mark, open, *rest[0], space(), close));
}

}  // namespace suri::grammar

std::string suri::gbnf_literal(std::string_view text) {
  std::string literal = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\') literal += '\\';
    literal += static_cast<uint8_t>(c) < 0x20 ? format("\\x{:02X}", int{c}) : std::string(1, c);
  }
  return literal + '"';
}
