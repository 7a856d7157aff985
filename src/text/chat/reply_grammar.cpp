#include "text/chat/reply_grammar.h"

#include <algorithm>
#include <map>
#include <vector>

#include "base/error.h"

namespace suri::chat {
namespace {

/// Our rules' names start with "suri-", to keep clear of those in a client's grammar.
constexpr std::string_view kContentRule = "suri-content";

bool is_name_byte(char byte) {
  return (byte >= 'a' && byte <= 'z') || (byte >= 'A' && byte <= 'Z') ||
         (byte >= '0' && byte <= '9') || byte == '-' || byte == '_';
}

/// The end of the name, literal, character class, comment or other byte at `start`.
size_t lexeme_end(std::string_view grammar, size_t start) {
  const char first = grammar[start];
  size_t at = start + 1;
  if (first == '#') return std::min(grammar.find_first_of("\r\n", at), grammar.size());
  if (first == '"' || first == '[') {
    const char last = first == '[' ? ']' : '"';
    while (at < grammar.size() && grammar[at] != last) at += grammar[at] == '\\' ? 2 : 1;
    return std::min(at + 1, grammar.size());
  }
  while (is_name_byte(first) && at < grammar.size() && is_name_byte(grammar[at])) ++at;
  return at;
}

std::string with_root_renamed(std::string_view grammar) {
  std::string renamed;
  for (size_t at = 0; at < grammar.size();) {
    const std::string_view lexeme = grammar.substr(at, lexeme_end(grammar, at) - at);
    renamed += lexeme == "root" ? kContentRule : lexeme;
    at += lexeme.size();
  }
  if (renamed == grammar) fail("the grammar has no rule named root");
  return renamed + '\n';
}

void add_alternative(std::string& alternatives, std::string_view alternative) {
  if (!alternatives.empty()) alternatives += " | ";
  alternatives += alternative;
}

std::string class_member(char byte) { return format("\\x{:02x}", static_cast<int>(byte)); }

/// Text with no `first` in it that does not begin with any of `rests`, none of which is empty.
std::string short_of(const std::vector<std::string_view>& rests, const std::string& first) {
  std::map<char, std::vector<std::string_view>> by_next;
  for (const std::string_view rest : rests) by_next[rest.front()].push_back(rest.substr(1));
  std::string nexts;
  std::string longer;
  for (const auto& [next, later] : by_next) {
    nexts += class_member(next);
    if (std::find(later.begin(), later.end(), "") != later.end()) continue;
    longer += format(" | [{}] {}", class_member(next), short_of(later, first));
  }
  return format("([^{0}{1}] [^{0}]*{2})?", first, nexts, longer);
}

/// Any text without `markers`. They start with one character, which does not recur in them. The
/// text's first character that is not a space may be limited further, by `barred_start`.
std::string text_without(std::vector<std::string_view> markers,
                         std::string_view barred_start = "") {
  const std::string first = class_member(markers.front().front());
  for (std::string_view& marker : markers) marker.remove_prefix(1);
  const std::string start =
      barred_start.empty()
          ? format("[^{}]*", first)
          : format(R"([ \t\r\n]* ([^ \t\r\n{0}{1}] [^{0}]*)?)", first, barred_start);
  return format("{} ([{}] {})*", start, first, short_of(markers, first));
}

/// Each method returns an expression, and adds the rules that it refers to.
class Composer {
 public:
  Composer(const ChatRequest& request, const Request& content, const ReplySyntax& syntax,
           const GrammarWriters& writers)
      : request_(request), content_(content), syntax_(syntax), writers_(writers) {}

  std::string grammar() {
    // The client's rules come first, so that errors give its own line numbers.
    std::string answer;
    if (syntax_.has_free_content) {
      answer = format("{} ({} suri-space)?", free_content(), calls());
    } else if (request_.tool_choice != ToolChoice::required &&
               request_.tool_choice != ToolChoice::named) {
      rules_ = content_.grammar.empty() ? writers_.schema_rules(content_.json_schema, kContentRule)
                                        : with_root_renamed(content_.grammar);
      answer = kContentRule;
    }
    if (syntax_.tools && !syntax_.has_free_content)
      add_alternative(answer, "suri-space " + calls());
    define("root", with_thought(define("suri-answer", answer)));
    // Bounded, or a model that wants to write something else could write spaces for ever.
    define("suri-space", R"([ \t\n]{0,4})");
    return std::move(rules_);
  }

 private:
  std::string literal(std::string_view text) const { return writers_.literal(text); }

  std::string define(std::string name, std::string_view expression) {
    rules_ += format("\n{} ::= {}\n", name, expression);
    return name;
  }

  std::string new_name() { return format("suri-{}", rule_count_++); }

  std::string json(std::string_view schema) {
    std::string name = new_name();
    rules_ += '\n' + writers_.schema_rules(schema, name);
    return name;
  }

  /// Any text, up to and including the first `marker`, whose first character must not recur.
  std::string until(std::string_view marker) const {
    return format("{} {}", text_without({marker}), literal(marker));
  }

  /// Text in which the reply's reader finds no call.
  std::string free_content() const {
    const CallSyntax& call = syntax_.call;
    if (call.body == CallBody::xml) return text_without({call.opener, kFunctionOpener});
    return text_without({call.opener}, call.body == CallBody::bare_json ? "{" : "");
  }

  std::string with_thought(const std::string& answer) const {
    if (syntax_.start != Start::may_think && syntax_.start != Start::in_thought) return answer;
    const ThoughtSyntax& thought = syntax_.thought;
    std::string after = answer;
    if (!thought.answer_opener.empty()) {
      after = format("({0} | {1} suri-space {0} suri-space {2})", answer,
                     literal(thought.answer_opener), literal(thought.answer_closer));
    }
    std::string rest = format("{} suri-space {}", until(thought.closer), after);
    if (syntax_.start == Start::in_thought) return rest;
    return format("{} | suri-space {} {}", answer, literal(thought.opener), rest);
  }

  std::string calls() {
    const bool is_named = request_.tool_choice == ToolChoice::named;
    std::string bodies;
    for (const auto& [name, tool] : syntax_.tools->by_name) {
      if (is_named && name != request_.tool_name) continue;
      try {
        add_alternative(bodies, call_body(name, tool));
      } catch (const Error& error) {
        fail("the tool \"{}\": {}", name, error.what());
      }
    }
    const std::string body = define("suri-call", bodies);
    const CallSyntax& call = syntax_.call;
    const auto list = [&](const std::string& item, const std::string& separator) {
      if (is_named || !syntax_.allows_parallel_calls) return item;
      return format("{0} ({1} {0})*", item, separator);
    };
    const std::string opener = literal(call.opener);
    if (call.body == CallBody::name_then_json) return list(opener + ' ' + body, "");
    if (call.separator.empty()) {
      // Left free, Qwen3-Coder often leaves out the outer tag.
      const char* may_lack = call.body == CallBody::xml && syntax_.has_free_content ? "?" : "";
      return list(format("({} suri-space){} {} suri-space {}", opener, may_lack, body,
                         literal(call.closer)),
                  "suri-space");
    }
    const std::string separated = list(body, literal(call.separator) + " suri-space");
    if (call.body == CallBody::bare_json) return format("({})? {}", opener, separated);
    return format(R"({} suri-space "[" suri-space {} suri-space "]")", opener, separated);
  }

  std::string call_body(const std::string& name, const Tool& tool) {
    const CallBody body = syntax_.call.body;
    const bool is_enforced = tool.is_strict || !syntax_.has_free_content;
    if (body == CallBody::xml) {
      return format("{} {} {}", literal(format("{}{}>\n", kFunctionOpener, name)),
                    is_enforced ? xml_parameters(tool) : any_xml_parameters(),
                    literal(kFunctionCloser));
    }
    constexpr std::string_view kId = "[a-zA-Z0-9]{9}";
    const std::string arguments = is_enforced ? json(tool.schema) : any_object();
    if (body == CallBody::name_then_json) {
      return format("{} ({} {})? {} {}", literal(name), literal(kCallIdMarker), kId,
                    literal(kArgumentsMarker), arguments);
    }
    const std::string head = format(R"({{"name": "{}", "{}": )", name,
                                    body == CallBody::bare_json ? "parameters" : "arguments");
    const bool may_have_id = body == CallBody::json_list && syntax_.has_short_ids;
    const std::string id = may_have_id ? format(R"((", \"id\": \"" {} "\"")?)", kId) : "";
    return format(R"({} {} {} "}}")", literal(head), arguments, id);
  }

  const std::string& any_object() {
    if (object_rule_.empty()) object_rule_ = json(R"({"type": "object"})");
    return object_rule_;
  }

  /// A parameter's value and its closing tag.
  const std::string& any_xml_value() {
    if (text_rule_.empty()) text_rule_ = define(new_name(), until(kParameterCloser));
    return text_rule_;
  }

  std::string any_xml_parameters() {
    return format(R"(({} [^<>\n]+ ">" {} suri-space)*)", literal(kParameterOpener),
                  any_xml_value());
  }

  std::string xml_parameters(const Tool& tool) {
    std::string sequence;
    for (const ParameterSchema& parameter : split_schema(*syntax_.tools, tool)) {
      std::string value = parameter.schema.empty() ? "" : json(parameter.schema);
      for (const std::string& choice : parameter.choices) add_alternative(value, literal(choice));
      const std::string rest = value.empty()
                                   ? any_xml_value()
                                   : format(R"(({}) "\n" {})", value, literal(kParameterCloser));
      sequence +=
          format(R"(({} {} "\n"){} )", literal(format("{}{}>\n", kParameterOpener, parameter.name)),
                 rest, parameter.is_required ? "" : "?");
    }
    return sequence;
  }

  const ChatRequest& request_;
  const Request& content_;
  const ReplySyntax& syntax_;
  const GrammarWriters& writers_;
  std::string rules_;
  int rule_count_ = 0;
  std::string text_rule_;
  std::string object_rule_;
};

}  // namespace

std::string reply_grammar(const ChatRequest& request, const Request& content,
                          const ReplySyntax& syntax, const GrammarWriters& writers) {
  return Composer(request, content, syntax, writers).grammar();
}

}  // namespace suri::chat
