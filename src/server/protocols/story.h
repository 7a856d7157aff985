#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "suri/model.h"

namespace suri::server {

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

}  // namespace suri::server
