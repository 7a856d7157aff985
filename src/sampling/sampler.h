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

  /// It fits in 31 bits, so that any client can send it back.
  static uint64_t random_seed();

  uint64_t seed() const { return seed_; }
  /// For a copy that is to serve another reply.
  void reseed(uint64_t seed) { seed_ = seed; }
  /// About how much memory it holds before it has sampled.
  size_t bytes() const;

  /// `history` is the prompt and the reply so far. May overwrite `logits`. Throws `Error` if a
  /// logit is NaN or plus infinity, or if every token is banned.
  Token sample(std::span<float> logits, std::span<const Token> history);

  /// The token that `sample` would give for the whole row, if `shortlist` proves which that is.
  /// Otherwise nothing, and the sampler is as it was.
  std::optional<Token> sample(Shortlist& shortlist, std::span<const Token> history);

  /// All that `sample` carries from one token to the next, for taking tokens back.
  struct Memory {
    double surprise_limit;
  };
  Memory memory() const { return {surprise_limit_}; }
  void restore(const Memory& memory) { surprise_limit_ = memory.surprise_limit; }

 private:
  struct Draw {
    Token token;
    double probability;
  };

  // Until a step rules tokens out, `candidates_` is empty, and stands for every token in `logits`.
  // So that step reads the vocabulary with vector instructions, and later ones see a short list.
  bool is_gathered() const { return !candidates_.empty(); }
  void gather(std::span<const float> logits);
  float top_logit(std::span<const float> logits) const;
  float min_p_floor(std::span<const float> logits) const;
  /// The sum of exp(logit - top).
  double weight(std::span<const float> logits, float top) const;
  size_t min_keep() const;

  /// Leaves in `candidates_` what the step `first_cut_` needs of the whole row, or returns false.
  bool start_from(Shortlist& shortlist, std::span<const Token> history);
  /// Takes the steps from `first` on, and draws.
  Token finish(size_t first, std::span<float> logits, std::span<const Token> history);
  void take_step(SamplerStep step, std::span<const SamplerStep> later, std::span<float> logits,
                 std::span<const Token> history);
  void penalize(SamplerStep step, std::span<float> logits, std::span<const Token> history);
  void keep_likeliest(std::span<const float> logits, size_t count);
  void keep_above(std::span<const float> logits, float floor);
  void keep_within_sigmas(std::span<const float> logits);
  void keep_top_p(std::span<const float> logits, bool min_p_is_next);
  void apply_temperature(std::span<float> logits, bool is_last);

  Token sample_by_mirostat(std::span<const float> logits, double uniform);
  void truncate_by_mirostat(std::span<const float> logits);
  /// Picks among `candidates_` with a number in [0, 1).
  Draw draw(double uniform, double temperature);

  SamplingOptions options_;
  int vocabulary_size_;
  uint64_t seed_;
  double surprise_limit_;  // mirostat's mu, in bits
  std::vector<SamplerStep> steps_;
  /// See `first_cut`.
  std::optional<size_t> first_cut_;
  std::optional<RepeatPenalty> repeat_penalty_;
  std::optional<DryPenalty> dry_penalty_;
  Candidates candidates_;
  /// A temperature that no step has to see is left to the draw, which has double precision.
  double draw_temperature_ = 1;
  std::vector<double> running_weights_;
};

}  // namespace suri
