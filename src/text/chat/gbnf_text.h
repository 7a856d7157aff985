#pragma once

// GBNF for free text that must stop short of some markup.

#include <string>
#include <string_view>
#include <vector>

#include "text/chat/markup.h"

namespace suri::chat {

/// What a text must lack for the markup not to be found in it: its first tag, if it has one.
std::string telltale(Atoms atoms);

/// An expression for text with none of `markers`. It may bar a little more than it must. The first
/// character that is not a space may be limited further, by `barred_start`.
std::string text_without(const std::vector<std::string>& markers,
                         std::string_view barred_start = "");

}  // namespace suri::chat
