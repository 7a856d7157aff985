#pragma once

#include <memory>

#include "engine/guesser.h"

namespace suri {

/// Prompt lookup: guesses that a sequence goes on as it did where its last tokens came before.
/// `most` is as in `GuessPolicy`.
std::unique_ptr<Guesser> make_lookup(const Program& program, int most);

}  // namespace suri
