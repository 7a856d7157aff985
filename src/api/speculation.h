#pragma once

#include <memory>

#include "api/setup.h"
#include "engine/guesser.h"

namespace suri {

/// Gives `setup` the draft model or prediction layer that the options come to, if any.
void add_guessing(Setup& setup, const Gguf& file, const LoadOptions& options);
/// The setup of `file`, with the draft model that `options` ask for. Throws if that does not suit.
Setup set_up_with_draft(const Gguf& file, const LoadOptions& options);

/// Null if nothing is to be guessed.
std::unique_ptr<Guesser> make_guesser(const Setup& setup, const Deployment& deployment,
                                      const LoadOptions& options);

}  // namespace suri
