#include "text/chat/reply_format.h"

#include <nlohmann/json.hpp>

#include "base/format.h"

namespace suri::chat {
namespace {

bool mentions(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

CallFormat granite_format() {
  return {.opener = markup("<|tool_call|>["),
          .heads = {markup(R"({"name": "$name$", "arguments": )")},
          .tail = markup("}"),
          .separator = markup(", "),
          .closer = markup("]"),
          .object_keys = {"name", "arguments"}};
}

CallFormat lfm_format() {
  return {.opener = markup("<|tool_call_start|>["),
          .heads = {markup(kNameHole)},
          .arguments = {Notation::code, "()", "=", "\""},
          .separator = markup(", "),
          .closer = markup("]<|tool_call_end|>")};
}

/// gpt-oss names the tool before or after the channel, and may name a type for any message.
void add_channels(ReplyFormat& format) {
  for (const char* opener :
       {"<|channel|>commentary<|message|>", "<|channel|>final <|constrain|>$type$<|message|>"}) {
    format.answer_openers.push_back(markup(opener));
  }
  if (!format.call) return;
  const std::string tool = " to=functions.$name$";
  for (const std::string channel : {"<|channel|>commentary", "<|channel|>analysis"}) {
    for (const std::string& address : {channel + tool, tool + channel}) {
      for (const char* type : {"", " json", " code", " <|constrain|>json"}) {
        format.call->heads.push_back(markup(address + type + "<|message|>"));
      }
    }
  }
}

std::string write_arguments(const ArgumentFormat& format, const std::string& arguments) {
  if (format.notation == Notation::json) return arguments;
  std::string text;
  const Json object = parse_object(arguments, "an earlier call");
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    const bool is_text = value.is_string();
    if (format.notation == Notation::code) {
      text += (text.empty() ? "" : ", ") + key + format.assignment;
      text += is_text && format.has_raw_strings()
                  ? format.quote + value.get<std::string>() + format.quote
                  : print(value);
      continue;
    }
    const bool has_other_type = !is_text && !format.other_types.empty();
    const Filling filling{.key = key,
                          .type = has_other_type ? format.other_types[0] : format.text_type};
    if (!text.empty()) text += spell(format.separator);
    text += spell(format.before_value, filling);
    text += is_text && !format.has_json_values ? value.get<std::string>() : print(value);
    text += spell(format.after_value, filling);
  }
  return format.notation == Notation::code ? format.brackets[0] + text + format.brackets[1] : text;
}

}  // namespace

const CallFormat& hermes_format() {
  static const CallFormat format{
      .heads = {markup("<tool_call>\n{\"name\": \"$name$\", \"arguments\": ")},
      .tail = markup("}\n</tool_call>"),
      .separator = markup("\n"),
      .object_keys = {"name", "arguments"}};
  return format;
}

ReplyFormat mentioned_thought(std::string_view source) {
  constexpr std::string_view kPairs[][2] = {{"[THINK]", "[/THINK]"},
                                            {"Here is my thought process:", "Here is my response:"},
                                            {"<think>", "</think>"}};
  ReplyFormat format;
  for (const auto& [opener, closer] : kPairs) {
    format.thought = {markup(opener), markup(closer)};
    format.shows_thought = mentions(source, opener) || mentions(source, closer);
    if (format.shows_thought) break;
  }
  // Granite 3.3 asks for these in its system message.
  if (mentions(source, "<think>") && mentions(source, "<response>")) {
    format.answer_openers = {markup("<response>")};
    format.answer_closer = markup("</response>");
  }
  return format;
}

std::optional<CallFormat> mentioned_calls(std::string_view source, std::string_view prompt) {
  if (mentions(prompt, "<tool_call>{\"") || mentions(prompt, "<tool_call>\n{\"")) {
    return hermes_format();
  }
  if (mentions(source, "<|tool_call|>") && mentions(source, "JSON list")) return granite_format();
  if (mentions(prompt, "List of tools: ")) return lfm_format();
  return {};
}

void add_known_variants(ReplyFormat& format) {
  if (spell(format.thought.opener) == "<|channel|>analysis<|message|>") add_channels(format);
  if (!format.call) return;
  // Llama 3 may put a marker before its bare JSON, and a semicolon between calls.
  CallFormat& call = *format.call;
  if (call.opener.empty() && !call.separator && spell(call.heads[0]).starts_with("{\"name\"")) {
    call.heads.push_back(joined({markup("<|python_tag|>"), call.heads[0]}));
    call.separator = markup("; ");
  }
}

std::string write_calls(const CallFormat& format, std::span<const ToolCall> calls) {
  std::string text = spell(format.opener);
  for (const ToolCall& call : calls) {
    const Filling filling{.name = call.name, .id = call.id};
    if (&call != calls.data()) text += spell(format.separator.value_or(markup("\n")));
    text += spell(format.heads[0], filling) + write_arguments(format.arguments, call.arguments);
    text += spell(format.tail, filling);
  }
  return text + spell(format.closer);
}

Markup all_markup(const ReplyFormat& format, const CallFormat* call) {
  Markup all = joined({format.thought.opener, format.thought.closer, format.answer_closer});
  for (const Markup& opener : format.answer_openers) all = joined({all, opener});
  if (call == nullptr) return all;
  for (const Markup& head : call->heads) all = joined({all, head});
  const ArgumentFormat& arguments = call->arguments;
  return joined({all, call->opener, call->tail, call->separator.value_or(Markup()), call->closer,
                 markup(arguments.quote), arguments.before_value, arguments.after_value,
                 arguments.separator});
}

}  // namespace suri::chat
