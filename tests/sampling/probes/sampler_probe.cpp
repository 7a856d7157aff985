// Prints the microseconds that choosing one of 152,000 tokens takes, as lines of
// "SETTINGS<tab>LOGITS<tab>MICROSECONDS".

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <random>

#include "base/stopwatch.h"
#include "sampling/sampler.h"

namespace {

using suri::SamplingOptions;
using Step = suri::SamplerStep;

constexpr int kVocabulary = 152'000;
constexpr int kRows = 16;
constexpr int kDraws = 400;

/// Rows of noise, as from random weights. With `peaks`, some tokens stand far above it.
std::vector<float> make_rows(int peaks) {
  std::mt19937 random(1);
  std::normal_distribution<float> noise(0, peaks > 0 ? 2.5F : 0.5F);
  std::vector<float> rows(size_t{kRows} * kVocabulary);
  for (float& logit : rows) logit = noise(random);
  for (size_t row = 0; row < kRows; ++row) {
    for (int rank = 0; rank < peaks; ++rank) {
      rows[row * kVocabulary + random() % kVocabulary] = 22 - 2.5F * std::log1p(float(rank));
    }
  }
  return rows;
}

/// The mean of the middle half of the times, which an interruption does not disturb.
double microseconds(const SamplingOptions& options, const std::vector<float>& rows) {
  suri::Sampler sampler(options, kVocabulary, nullptr);
  std::vector<suri::Token> history(1000);
  for (int i = 0; i < std::ssize(history); ++i) history[i] = i * 151;
  std::vector<float> logits(kVocabulary);
  std::vector<double> times;
  for (size_t draw = 0; draw < kDraws; ++draw) {
    std::copy_n(&rows[draw % kRows * kVocabulary], kVocabulary, logits.begin());
    suri::Stopwatch watch;
    history.push_back(sampler.sample(logits, history));
    times.push_back(watch.lap() * 1e6);
  }
  std::sort(times.begin(), times.end());
  return std::accumulate(&times[kDraws / 4], &times[3 * kDraws / 4], 0.0) * 2 / kDraws;
}

}  // namespace

int main() {
  const SamplingOptions kobold{.temperature = 0.7F,
                               .top_k = 100,
                               .top_p = 0.92F,
                               .min_p = 0,
                               .repeat_last_n = 320,
                               .repeat_penalty = 1.07F,
                               .order = {{Step::dry, Step::penalties, Step::top_k, Step::top_a,
                                          Step::tail_free, Step::typical, Step::top_p, Step::min_p,
                                          Step::temperature, Step::top_n_sigma, Step::xtc}}};
  const std::pair<const char*, SamplingOptions> cases[] = {
      {"defaults", {}},
      {"greedy", {.temperature = 0}},
      {"KoboldCpp's order, top-k 100, penalty", kobold},
      {"temperature first", {.order = {{Step::temperature, Step::top_k, Step::top_p}}}},
      {"top-n-sigma 1", {.top_n_sigma = 1}}};
  for (const int peaks : {0, 100}) {
    const std::vector<float> rows = make_rows(peaks);
    for (const auto& [name, options] : cases) {
      std::printf("%s\t%s\t%.1f\n", name, peaks > 0 ? "peaked" : "flat",
                  microseconds(options, rows));
    }
  }
}
