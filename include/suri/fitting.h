#pragma once

// Cutting a prompt that is too long for the context.

#include <cstddef>
#include <functional>
#include <span>
#include <vector>

#include "suri/model.h"

#pragma GCC visibility push(default)
namespace suri {

/// The longest prompt that leaves room for a reply of `max_tokens`, or of a quarter of the context
/// if that is less.
int prompt_room(int context, int max_tokens);

/// Drops a conversation's oldest turns until its prompt has at most `room` tokens, and returns how
/// many went. A turn starts with a user's message, so a tool's result is never parted from its
/// call. System and developer messages stay, and so do the first `kept_turns` and the last turn.
///
/// `render` makes a prompt and returns its length. Its last call is for the messages that stay.
/// Turns go several at a time, so that the next prompts start alike and find that in the cache.
size_t fit_turns(const std::vector<Message>& messages, size_t room, size_t kept_turns,
                 const std::function<size_t(std::vector<Message>)>& render);

/// Returns `memory` and as much of the end of `story` as leaves at most `room` tokens in all. Only
/// a memory that would leave the story almost nothing loses its own start, though not a BOS.
///
/// A story that is too long loses up to half of its room more than it must, so that the next turns
/// are cut at the same place and find their start in the cache. The place depends on the arguments
/// alone.
std::vector<Token> fit_story(std::span<const Token> memory, std::span<const Token> story,
                             size_t room, const Vocabulary& vocabulary);

/// As `fit_story`, for one text whose first `kept` tokens are the memory. A BOS always is.
std::vector<Token> fit_text(std::span<const Token> tokens, size_t kept, size_t room,
                            const Vocabulary& vocabulary);

/// The start of `tokens` if that is a BOS that the model wants before every text, or else nothing.
std::span<const Token> leading_bos(std::span<const Token> tokens, const Vocabulary& vocabulary);

}  // namespace suri
#pragma GCC visibility pop
