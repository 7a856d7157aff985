#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "server/field.h"
#include "server/route.h"

/// The parts of a request that several protocols write alike.
namespace suri::server {

/// The server's defaults under the request's samplers, stop strings, length and grammar.
Request read_settings(const Call& call, const Field& body, OddValues odd = OddValues::ignored);

/// Throws for a part of a message that is not text, such as an image.
std::string_view read_text_part(const Field& part);

/// Throws if a list of images or sounds has any.
void refuse_media(const Field& list);

/// Adds one of several pieces of text, on a new line.
void append_text_part(std::string& text, std::string_view part);

/// A string, or a list of text parts. Empty if absent.
std::string read_content(const Field& content);

/// An earlier call of a tool, whose arguments are an object or the text of one.
ToolCall read_tool_call(const Field& call);

/// A tool in the form that chat templates expect, whatever the protocol calls its schema.
std::string read_flat_tool(const Field& tool, std::string_view schema_key);

/// OpenAI's `tool_choice` and `parallel_tool_calls`.
void read_openai_tool_choice(const Field& body, ChatRequest& conversation);

/// Puts the schema that `format` asks for, if any, in `settings`.
void read_output_format(const Field& format, Request& settings);

/// `chat_template_kwargs`, with `reasoning_effort` and `enable_thinking` unless it sets them.
/// An effort of "none" turns thinking off.
std::string read_template_variables(const Field& body, const Field& effort,
                                    std::optional<bool> thinking = {});

/// OpenAI's `messages`, `tools`, and the fields that shape their prompt.
ChatRequest read_chat_conversation(const Field& body);

/// Renders the conversation. The grammar or schema in `settings` governs the reply's content.
Chat prepare_chat(const Call& call, ChatRequest conversation, Request settings);

}  // namespace suri::server
