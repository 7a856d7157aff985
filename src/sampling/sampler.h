#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "sampling/logits.h"
#include "sampling/penalties.h"
#include "suri/sampling.h"

namespace suri {

/// Chooses the tokens of one reply. Its random numbers depend only on the seed and the position,
/// and the only thing that it carries from one token to the next is mirostat's surprise limit.
class Sampler {
 public:
  /// Throws `Error` naming the option that is out of range. `piece_of` is not kept, and is called
  /// only if DRY is on.
  Sampler(const SamplingOptions& options, int vocabulary_size, const PieceOf& piece_of);

  /// A seed that was drawn fits in 31 bits, so that any client can send it back.
  uint64_t seed() const { return seed_; }

  /// `history` is the prompt and the reply so far. May overwrite `logits`. Throws `Error` if a
  /// logit is NaN or plus infinity, or if every token is banned.
  Token sample(std::span<float> logits, std::span<const Token> history);

 private:
  struct Draw {
    Token token;
    double probability;
  };

  void truncate(std::span<const float> logits);
  void truncate_by_mirostat(std::span<const float> logits);
  /// Picks among `candidates_`, at the temperature, with a number in [0, 1).
  Draw draw(double uniform);

  SamplingOptions options_;
  int vocabulary_size_;
  uint64_t seed_;
  double surprise_limit_;  // mirostat's mu, in bits
  std::optional<RepeatPenalty> repeat_penalty_;
  std::optional<DryPenalty> dry_penalty_;
  Candidates candidates_;
  std::vector<double> running_weights_;
};

}  // namespace suri
