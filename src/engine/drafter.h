#pragma once

#include <memory>

#include "engine/guesser.h"
#include "runtime/runner.h"

namespace suri {

/// A small model, ready to run. If its program is fed, it is a prediction layer: the row at each
/// position takes that position's token, and the large model's hidden state at the one before. An
/// assistant takes that position's lent values too, and makes all its guesses at one position.
struct DraftModel {
  const Program& program;
  Runner& runner;
  const Plan& plan;
  /// It reads only tokens and positions below these.
  int vocabulary = 0;
  int context = 0;
};

/// Guesses what `program` will choose by running `draft` ahead of it. `most` is as in
/// `GuessPolicy`.
std::unique_ptr<Guesser> make_drafter(const Program& program, Runner& runner,
                                      const DraftModel& draft, int most);

}  // namespace suri
