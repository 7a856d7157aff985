#include "server/protocols/ollama_format.h"

#include <algorithm>

#include "base/format.h"
#include "server/http/error_body.h"
#include "server/protocols/ollama.h"
#include "server/protocols/reply_fields.h"

namespace suri::server::ollama {
namespace {

/// The first token comes from the prompt's last step, but clients divide every token of the reply
/// by its duration. This is the share of the prompt's time that is to count as that token's.
double seconds_of_first_token(const Summary& summary) {
  if (summary.generated_tokens == 0) return 0;
  const double half = summary.prompt_seconds / 2;
  if (summary.generated_tokens > 1)
    return std::min(half, summary.generation_seconds / (summary.generated_tokens - 1));
  return summary.prompt_seconds / std::max(summary.prompt_tokens - summary.cached_tokens, 2);
}

}  // namespace

JsonText reply_line(Shape shape, const std::string& model, const Said& said,
                    std::string_view done_reason) {
  JsonText line = JsonText::object({{"model", model}, {"created_at", timestamp_in(0)}});
  JsonText message = JsonText::object({{"role", "assistant"}});
  JsonText& holder = shape == Shape::message ? message : line;
  holder.set(shape == Shape::message ? "content" : "response", said.content);
  if (!said.thinking.empty()) holder.set("thinking", said.thinking);
  if (!said.calls.empty()) {
    JsonText calls = JsonText::list();
    for (const JsonText& call : said.calls) calls.push(call);
    holder.set("tool_calls", calls);
  }
  if (shape == Shape::message) line.set("message", message);
  line.set("done", !done_reason.empty());
  if (!done_reason.empty()) line.set("done_reason", done_reason);
  return line;
}

LinesFormat::LinesFormat(const Call& call, Shape shape, bool with_logprobs,
                         std::optional<std::vector<Token>> context)
    : vocabulary_(call.model.vocabulary()),
      lease_(call.lease),
      shape_(shape),
      model_(reply_name(call.body, call.model_name)),
      with_logprobs_(with_logprobs),
      context_(std::move(context)) {}

void LinesFormat::observe(const Choice& news) {
  if (!context_) return;
  for (const GeneratedToken& step : news.tokens) context_->push_back(step.token);
  if (news.end_token) context_->push_back(*news.end_token);
}

JsonText LinesFormat::whole(std::span<const Choice> choices) {
  JsonText reply = last_line(take(choices.front()), choices.front());
  return add_logprobs(reply, choices.front());
}

std::string LinesFormat::update(size_t /*choice*/, const Choice& news) {
  const Said said = take(news);
  if (said.empty() && (!with_logprobs_ || news.tokens.empty())) return "";
  JsonText line = reply_line(shape_, model_, said);
  return add_logprobs(line, news).str() + '\n';
}

std::string LinesFormat::end(std::span<const Choice> choices) {
  return last_line({}, choices.front()).str() + '\n';
}

std::string LinesFormat::ping(size_t /*index*/, const Choice& /*choice*/) {
  return reply_line(shape_, model_, {}).str() + '\n';
}

std::string LinesFormat::failure(std::string_view message, bool stream) {
  return ollama_error_body(message) + (stream ? "\n" : "");
}

Said LinesFormat::take(const Choice& news) {
  using Kind = ChatDelta::Kind;
  Said said;
  for (const ChatDelta& part : news.parts) {
    if (part.kind == Kind::arguments && open_call_) {
      open_call_->text += part.text;
      open_call_->is_broken = part.is_broken;
      continue;
    }
    close_call(said, false);
    if (part.kind == Kind::call) open_call_ = part;
    if (part.kind == Kind::content) said.content += part.text;
    if (part.kind == Kind::reasoning) said.thinking += part.text;
  }
  if (news.summary) close_call(said, news.cut_short());
  return said;
}

// Ollama's clients run any call that they get, so a broken one is not sent as a call.
void LinesFormat::close_call(Said& said, bool cut_short) {
  if (!open_call_) return;
  const ChatDelta& call = *open_call_;
  if (!call.is_broken && is_json_object(call.text)) {
    // A model may lay its JSON out over several lines. Inside a string a line break is escaped.
    std::string arguments = call.text;
    std::replace_if(
        arguments.begin(), arguments.end(), [](char c) { return c == '\n' || c == '\r'; }, ' ');
    const JsonText function = JsonText::object(
        {{"index", calls_++}, {"name", call.name}, {"arguments", JsonText::verbatim(arguments)}});
    said.calls.push_back(JsonText::object({{"id", call.id}, {"function", function}}));
  } else if (!cut_short) {
    said.content += format(R"({{"name": {}, "arguments": {})", json_string(call.name), call.text);
  }
  open_call_.reset();
}

JsonText LinesFormat::last_line(const Said& said, const Choice& choice) {
  const Summary& summary = *choice.summary;
  JsonText line = reply_line(shape_, model_, said, choice.cut_short() ? "length" : "stop");
  if (context_) line.set("context", token_list(std::move(*context_)));
  // Clients divide by these durations.
  const auto duration = [](double seconds) { return std::max<int64_t>(nanoseconds(seconds), 1); };
  const double first_token = seconds_of_first_token(summary);
  add_durations(line, lease_);
  line.set("prompt_eval_count", summary.prompt_tokens);
  line.set("prompt_eval_duration", duration(summary.prompt_seconds - first_token));
  line.set("eval_count", summary.generated_tokens);
  line.set("eval_duration", duration(summary.generation_seconds + first_token));
  return line;
}

JsonText& LinesFormat::add_logprobs(JsonText& line, const Choice& news) const {
  if (!with_logprobs_ || news.tokens.empty()) return line;
  return line.set("logprobs", logprob_list(vocabulary_, news.tokens, false));
}

}  // namespace suri::server::ollama
