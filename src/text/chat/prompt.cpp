#include "text/chat/prompt.h"

#include <algorithm>

#include "base/error.h"
#include "text/chat/history.h"
#include "text/chat/json_scanner.h"

namespace suri::chat {
namespace {

/// Marks the end of a message that the model is to continue. The space shows whether the template
/// trims the message.
constexpr std::string_view kContinueHere = "SURI_CONTINUES_HERE ";

bool demands_call(const ChatRequest& request) {
  return request.tool_choice == ToolChoice::required || request.tool_choice == ToolChoice::named;
}

void check(const ChatRequest& request, const Tools& tools) {
  if (request.messages.empty()) fail("messages must not be empty");
  if (demands_call(request) && tools.by_name.empty()) {
    fail("tool_choice demands a call, but there are no tools");
  }
  if (request.tool_choice == ToolChoice::named && !tools.by_name.contains(request.tool_name)) {
    fail("tool_choice names \"{}\", which is not among the tools", printable(request.tool_name));
  }
  const Message& last = request.messages.back();
  if (request.continue_final_message && (last.role != "assistant" || !last.tool_calls.empty())) {
    fail("the final message can be continued only if it is an assistant's, with no tool calls");
  }
}

void cut_at_continuation(MarkedText& prompt) {
  std::string& text = prompt.text;
  size_t end = text.rfind(trimmed(kContinueHere));
  if (end == std::string::npos) {
    fail("the chat template leaves out the final message, so it cannot be continued");
  }
  std::vector<ByteRange>& marks = prompt.from_user;
  while (!marks.empty() && marks.back().begin > end) marks.pop_back();
  if (!std::string_view(text).substr(end).starts_with(kContinueHere) && !marks.empty()) {
    while (end > marks.back().begin && is_space(text[end - 1])) --end;
  }
  text.resize(end);
  if (!marks.empty()) marks.back().end = std::min(marks.back().end, end);
}

Start start_after_prefill(std::string_view prefill, const ThoughtSyntax& thought) {
  if (!prefill.starts_with(thought.opener)) return Start::in_answer;
  if (prefill.ends_with(thought.closer)) return Start::at_answer;
  const bool is_closed = prefill.find(thought.closer) != std::string_view::npos;
  return is_closed ? Start::in_answer : Start::in_thought;
}

Start start_after(const MarkedText& prompt, const ThoughtSyntax& thought) {
  // Only what the template wrote after the last message counts.
  size_t begin = 0;
  for (const ByteRange& mark : prompt.from_user) {
    if (mark.end > mark.begin) begin = mark.end;
  }
  const std::string_view ending = trimmed(std::string_view(prompt.text).substr(begin));
  if (ending.ends_with(thought.opener)) return Start::in_thought;
  return ending.ends_with(thought.closer) ? Start::at_answer : Start::may_think;
}

}  // namespace

Tools offered_tools(const ChatRequest& request) {
  Tools tools = read_tools(request.tools);
  check(request, tools);
  // A model that can see tools will write calls, whatever the choice.
  if (request.tool_choice == ToolChoice::none) return {};
  return tools;
}

MarkedText render_prompt(const Dialect& dialect, const ChatRequest& request,
                         std::vector<Message> messages, const Tools& tools) {
  const Traits& traits = dialect.traits();
  messages =
      fit_history(std::move(messages), traits, tools.definitions.get(), request.tool_fallback);
  if (request.continue_final_message) messages.back().content += kContinueHere;
  RenderOptions options{
      .variables = request.template_variables,
      .add_generation_prompt = request.add_generation_prompt && !request.continue_final_message,
  };
  if (traits.call || !request.tool_fallback) options.tools = tools.definitions.get();
  MarkedText prompt = dialect.render(messages, options);
  if (request.continue_final_message) cut_at_continuation(prompt);
  return prompt;
}

ReplySyntax reply_syntax(const ChatRequest& request, const Request& content,
                         const std::shared_ptr<const Tools>& tools, const Traits& traits,
                         const MarkedText& prompt) {
  if (!content.json_schema.empty() && !content.grammar.empty()) {
    fail("give a JSON schema or a grammar, not both");
  }
  ReplySyntax reply{
      .thought = traits.thought.value_or(kThink),
      .call = traits.call.value_or(kHermes),
      .tools = tools->by_name.empty() ? nullptr : tools,
      .allows_parallel_calls = request.parallel_tool_calls,
      .is_constrained =
          demands_call(request) || !content.json_schema.empty() || !content.grammar.empty(),
      .has_short_ids = traits.needs_short_ids,
  };
  const std::string_view prefill =
      request.continue_final_message ? trimmed(request.messages.back().content) : "";
  reply.is_continuation = !prefill.empty();
  reply.start = reply.is_continuation ? start_after_prefill(prefill, reply.thought)
                                      : start_after(prompt, reply.thought);
  // A grammar offers reasoning only to a model whose template shows that it reasons.
  if (reply.start == Start::may_think && reply.is_constrained && !traits.thought) {
    reply.start = Start::at_answer;
  }
  if (reply.start == Start::in_answer && !content.json_schema.empty() && !demands_call(request)) {
    fail("a JSON schema cannot be enforced on a message that has already begun");
  }
  const auto is_strict = [](const auto& named) { return named.second.is_strict; };
  if (!reply.is_constrained &&
      std::any_of(tools->by_name.begin(), tools->by_name.end(), is_strict)) {
    reply.is_constrained = reply.has_free_content = true;
  }
  return reply;
}

}  // namespace suri::chat
