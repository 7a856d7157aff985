#include "text/chat/reply_grammar.h"

#include <algorithm>
#include <vector>

#include "base/error.h"
#include "text/chat/gbnf_text.h"

namespace suri::chat {
namespace {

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

/// Text in which the reply's reader finds no call.
std::string free_content(const ReplySyntax& syntax) {
  std::vector<std::string> markers;
  std::string_view barred_start;
  for (const Marker& marker : syntax.markers) {
    if (!marker.is_call() || marker.place == Marker::Place::after_call) continue;
    if (marker.place == Marker::Place::anywhere || has_tag(marker.markup)) {
      markers.push_back(telltale(marker.markup));
    } else {
      barred_start = R"({\x5b)";
    }
  }
  return text_without(markers, barred_start);
}

/// The content, with what the model writes around it.
std::string wrapped(const std::string& content, const ReplySyntax& syntax,
                    const CallGrammar& grammar) {
  const ReplyFormat& format = syntax.format;
  std::string openers;
  if (syntax.start != Start::in_answer) {
    for (const Markup& opener : format.answer_openers) {
      add_alternative(openers, grammar.written(opener));
    }
  }
  // An opener that is a plain word is all that tells content from a call.
  const bool needs_opener = syntax.tools && !openers.empty() && !has_tag(format.answer_openers[0]);
  const std::string closer = format.answer_closer.empty()
                                 ? ""
                                 : "(suri-space " + grammar.written(format.answer_closer) + ")?";
  if (openers.empty()) return content + ' ' + (format.answer_openers.empty() ? closer : "");
  const std::string opened = suri::format("({}) suri-space {} {}", openers, content, closer);
  return needs_opener ? opened : suri::format("({} | {})", content, opened);
}

}  // namespace

std::string reply_grammar(const ChatRequest& request, const Request& content,
                          const ReplySyntax& syntax, const GrammarWriters& writers) {
  const bool is_named = request.tool_choice == ToolChoice::named;
  const bool has_content =
      !syntax.has_free_content && !is_named && request.tool_choice != ToolChoice::required;
  // The client's rules come first, so that errors give its own line numbers.
  std::string rules;
  if (has_content) {
    rules = content.grammar.empty() ? writers.schema_rules(content.json_schema, kContentRule)
                                    : with_root_renamed(content.grammar);
  }
  CallGrammar grammar(syntax, writers, rules);
  const ThoughtFormat& thought = syntax.format.thought;

  std::string answer = has_content ? wrapped(std::string(kContentRule), syntax, grammar) : "";
  if (syntax.tools) {
    const std::string calls = grammar.define(grammar.calls(is_named ? request.tool_name : ""));
    add_alternative(answer, "suri-space " + calls);
    if (syntax.has_free_content) {
      // Where a reply is a series of messages, the thought's closer leads to the next one.
      const std::string joint = syntax.format.answer_openers.empty()
                                    ? ""
                                    : format("({})?", grammar.written(tight(thought.closer)));
      const std::string text = wrapped(grammar.define(free_content(syntax)), syntax, grammar);
      answer += format(" suri-space | {} ({} {} suri-space)?", text, joint, calls);
    }
  }
  std::string root = answer = grammar.define(answer);
  if (syntax.start == Start::may_think || syntax.start == Start::in_thought) {
    root = format("{} suri-space {}", grammar.until(thought.closer), answer);
  }
  if (syntax.start == Start::may_think) {
    root = format("{} | suri-space {} {}", answer, grammar.written(tight(thought.opener)), root);
  }
  return rules + format("\nroot ::= {}\n", root);
}

}  // namespace suri::chat
