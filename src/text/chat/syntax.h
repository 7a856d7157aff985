#pragma once

// What one reply may hold: the model's format, under the options of one request.

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "text/chat/reply_format.h"
#include "text/chat/tools.h"

namespace suri::chat {

/// Where a prompt leaves the model.
enum class Start : uint8_t { may_think, in_thought, at_answer, in_answer };

/// Where a reply's reasoning goes: into a field of its own, or into the content with its markup.
enum class ThoughtPlace : uint8_t { apart, in_content, both };

/// Markup that means something in the text of a reply.
struct Marker {
  enum class Action : uint8_t {
    drop,
    /// A thought begins after the answer has.
    think,
    /// A call begins, in the model's format or as a JSON object that holds its name.
    call,
    object_call,
  };
  enum class Place : uint8_t {
    anywhere,
    line_start,
    /// In an answer that had an opener.
    in_opened_answer,
    /// Before any text, or right after a call.
    outside_text,
    after_call,
    after_guess,
  };
  enum class Trust : uint8_t {
    any_name,
    offered_name,
    /// It is a call only if it names an offered tool, and no text follows in the reply.
    guess,
  };

  Markup markup;
  Action action = Action::drop;
  Place place = Place::anywhere;
  Trust trust = Trust::any_name;

  bool is_call() const { return action == Action::call || action == Action::object_call; }
};

struct ReplySyntax {
  ReplyFormat format;
  Start start = Start::may_think;
  /// The model's, or else the one that the prompt asks for.
  CallFormat call;
  /// Null when the model may not call any.
  std::shared_ptr<const Tools> tools;
  /// Whether the reply continues the client's text, so that its first spaces count.
  bool is_continuation = false;
  bool allows_parallel_calls = true;
  /// Whether a grammar governs the reply.
  bool is_constrained = false;
  /// Whether that grammar is there only for the calls of strict tools.
  bool has_free_content = false;
  /// Whether call ids must be nine letters and digits.
  bool has_short_ids = false;
  ThoughtPlace thought_place = ThoughtPlace::apart;
  /// The most tokens of reasoning, or -1.
  int thought_budget = -1;

  /// Set by `with_markers`.
  std::vector<Marker> markers;

  /// Whether the grammar holds the calls of this tool to its schema.
  bool enforces(const Tool& tool) const {
    return is_constrained && (tool.is_strict || !has_free_content);
  }
};

std::shared_ptr<const ReplySyntax> with_markers(ReplySyntax syntax);

/// Whether markup that begins a call could not be mistaken for prose or for JSON.
bool is_distinctive(Atoms start);

/// An id that depends only on `history`, a hash from `extend_hash`.
std::string call_id(uint64_t history, bool is_short);

uint64_t extend_hash(uint64_t hash, std::string_view bytes);

}  // namespace suri::chat
