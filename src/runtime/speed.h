#pragma once

// Choices that are made by timing.

#include <functional>
#include <string>

#include "program/backend.h"
#include "runtime/findings.h"

namespace suri {

/// The seconds that one token takes for each weight of a model.
struct Speed {
  /// For a typical request, of 1,000 new tokens of prompt and 250 of reply.
  double request_seconds() const { return 1000 * prompt + 250 * decoding; }

  double prompt = 0;
  double decoding = 0;
};

/// Runs a step, and gives its seconds.
using StepTimer = std::function<double(const std::function<void()>& step)>;

/// Times made-up products in Q4_K, as large as the device does briefly, for about half a second
/// besides compiling. An empty `timer` is the clock. Throws if the device has too little free
/// memory for that.
Speed measure_speed(Backend& device, const StepTimer& timer = {});

struct Race {
  /// Only by a clear margin, so that noise leaves near ties with the favourite.
  bool challenger_wins() const { return ratio < 0.85; }

  /// The challenger's time for a typical request, over the favourite's.
  double ratio = 1;
  /// False if it was remembered.
  bool is_new = false;
};

/// Calls the last two only if `findings` has no result for `question`, which names both.
Race run_race(const Findings& findings, const std::string& question,
              const std::function<Speed()>& favourite, const std::function<Speed()>& challenger);

}  // namespace suri
