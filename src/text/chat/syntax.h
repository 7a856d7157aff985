#pragma once

// How models mark reasoning and tool calls in a reply.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/tools.h"

namespace suri::chat {

enum class CallBody : uint8_t {
  /// {"name": "f", "arguments": {...}}
  json,
  /// The same, with all the calls in one array.
  json_list,
  /// {"name": "f", "parameters": {...}}, where the opener may be left out.
  bare_json,
  /// <function=f><parameter=p>...</parameter></function>
  xml,
  /// f[ARGS]{...}
  name_then_json,
};

struct CallSyntax {
  CallBody body;
  std::string_view opener;
  std::string_view closer;
  /// Between calls that share an opener.
  std::string_view separator;
};

constexpr CallSyntax kHermes{CallBody::json, "<tool_call>", "</tool_call>"};
constexpr CallSyntax kQwenCoder{CallBody::xml, "<tool_call>", "</tool_call>"};
constexpr CallSyntax kLlama{CallBody::bare_json, "<|python_tag|>", "", ";"};
constexpr CallSyntax kMistralNemo{CallBody::json_list, "[TOOL_CALLS]", "]", ","};
constexpr CallSyntax kMistralSmall{CallBody::name_then_json, "[TOOL_CALLS]"};
constexpr CallSyntax kGranite{CallBody::json_list, "<|tool_call|>", "]", ","};

constexpr std::string_view kFunctionOpener = "<function=";
constexpr std::string_view kFunctionCloser = "</function>";
constexpr std::string_view kParameterOpener = "<parameter=";
constexpr std::string_view kParameterCloser = "</parameter>";
constexpr std::string_view kCallIdMarker = "[CALL_ID]";
constexpr std::string_view kArgumentsMarker = "[ARGS]";

/// No closer repeats its first character, which the grammar relies on.
struct ThoughtSyntax {
  std::string_view opener;
  std::string_view closer;
  /// Around the content that follows.
  std::string_view answer_opener;
  std::string_view answer_closer;
};

constexpr ThoughtSyntax kThink{"<think>", "</think>"};
constexpr ThoughtSyntax kMistralThink{"[THINK]", "[/THINK]"};
constexpr ThoughtSyntax kGraniteThink{"<think>", "</think>", "<response>", "</response>"};
constexpr ThoughtSyntax kGraniteProse{"Here is my thought process:", "Here is my response:"};

/// Where a prompt leaves the model.
enum class Start : uint8_t { may_think, in_thought, at_answer, in_answer };

/// What one reply may hold. The grammar and the parser both follow it.
struct ReplySyntax {
  ThoughtSyntax thought = kThink;
  Start start = Start::may_think;
  /// Whether the reply continues the client's text, so that its first spaces count.
  bool is_continuation = false;
  CallSyntax call = kHermes;
  /// Null when the model may not call any.
  std::shared_ptr<const Tools> tools;
  bool allows_parallel_calls = true;
  /// Whether a grammar governs the reply.
  bool is_constrained = false;
  /// Whether that grammar is there only for the calls of strict tools.
  bool has_free_content = false;
  /// Whether call ids must be nine letters and digits.
  bool has_short_ids = false;
};

/// An id that depends only on `history`, a hash from `extend_hash`.
std::string call_id(uint64_t history, bool is_short);

uint64_t extend_hash(uint64_t hash, std::string_view bytes);

/// The markers that may be control tokens.
std::vector<std::string> markers(const ThoughtSyntax& thought);
std::vector<std::string> markers(const CallSyntax& call);

}  // namespace suri::chat
