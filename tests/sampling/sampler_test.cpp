#include "sampling/sampler.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <random>

#include "sampling/logprobs.h"
#include "sampling/plain_sampler.h"
#include "suri/error.h"

namespace suri {
namespace {

using plain::piece_of;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr float kInfinity = std::numeric_limits<float>::infinity();
constexpr float kHuge = std::numeric_limits<float>::max();
constexpr float kTiny = std::numeric_limits<float>::denorm_min();

template <class T>
T pick(std::mt19937& random, std::initializer_list<T> values) {
  return values.begin()[random() % values.size()];
}

std::vector<float> random_logits(std::mt19937& random, size_t size, float spread) {
  std::normal_distribution<float> normal(0, spread);
  std::vector<float> logits(size);
  for (float& logit : logits) logit = normal(random);
  return logits;
}

std::vector<Token> repetitive_history(std::mt19937& random, size_t size) {
  std::vector<Token> history;
  while (history.size() < size) {
    history.push_back(random() % plain::kPieces.size());
    for (size_t from = random() % history.size(); random() % 8 != 0; ++from) {
      history.push_back(history[from]);
    }
  }
  return history;
}

/// Most of the steps, shuffled.
std::vector<SamplerStep> random_order(std::mt19937& random) {
  std::vector<SamplerStep> order = plain::all_steps();
  std::shuffle(order.begin(), order.end(), random);
  order.resize(order.size() - pick(random, {0, 0, 1, 4}));
  return order;
}

Token sample_once(SamplingOptions options, uint64_t seed, std::vector<float> logits,
                  const std::vector<Token>& history = {}) {
  options.seed = seed;
  return Sampler(options, logits.size(), piece_of).sample(logits, history);
}

void expect_plain_distribution(const SamplingOptions& options, const std::vector<float>& logits,
                               const std::vector<Token>& history, int draws) {
  const std::vector<double> expected = plain::distribution(options, logits, history);
  std::vector<int> counts(logits.size());
  for (int seed = 0; seed < draws; ++seed) ++counts[sample_once(options, seed, logits, history)];
  for (size_t token = 0; token < logits.size(); ++token) {
    // Five standard deviations, and a margin for the long tail of a rare token's count.
    const double mean = expected[token] * draws;
    ASSERT_NEAR(counts[token], mean, mean == 0 ? 0 : 5 * std::sqrt(mean) + 3) << "token " << token;
  }
}

TEST(Sampler, DrawsFromThePlainDefinitionsDistribution) {
  std::mt19937 random(1);
  for (int trial = 0; trial < 120; ++trial) {
    SCOPED_TRACE(trial);
    const SamplingOptions options{.temperature = pick(random, {0.F, .5F, 1.F, 3.F, 100.F}),
                                  .top_k = pick(random, {0, 0, -1, 1, 5, 40, 1000}),
                                  .top_p = pick(random, {1.F, 1.F, .95F, .6F, 0.F}),
                                  .min_p = pick(random, {0.F, 0.F, .05F, .4F, 2.F}),
                                  .typical_p = pick(random, {1.F, 1.F, 1.F, .9F, .3F}),
                                  .min_keep = pick(random, {0, 0, 2, 7}),
                                  .repeat_last_n = pick(random, {0, 5, -1}),
                                  .repeat_penalty = pick(random, {1.F, 1.5F, .7F}),
                                  .frequency_penalty = pick(random, {0.F, .2F}),
                                  .presence_penalty = pick(random, {0.F, -1.F}),
                                  .dry_multiplier = pick(random, {0.F, .8F}),
                                  .xtc_probability = pick(random, {0.F, 0.F, .5F, 1.F}),
                                  .xtc_threshold = pick(random, {.1F, .02F, .6F}),
                                  .mirostat = pick(random, {0, 0, 0, 0, 1, 2}),
                                  .mirostat_tau = pick(random, {1.F, 2.5F}),
                                  .logit_bias = {{3, -kInfinity}, {4, 1}, {4, .5}}};
    const std::vector<float> logits = random_logits(random, pick(random, {12, 75}), 2);
    expect_plain_distribution(options, logits, repetitive_history(random, 20), 2000);
  }
}

TEST(Sampler, DrawsFromThePlainDistributionInAnyOrder) {
  std::mt19937 random(6);
  for (int trial = 0; trial < 300; ++trial) {
    SCOPED_TRACE(trial);
    // Few steps are on at once, or one token would be all that is left.
    const auto or_off = [&](float off, std::initializer_list<float> values) {
      return random() % 3 == 0 ? pick(random, values) : off;
    };
    SamplingOptions options{.temperature = pick(random, {0.F, .7F, 1.F, 1.5F, 3.F}),
                            .top_k = pick(random, {0, 0, 9, 30}),
                            .top_p = or_off(1, {.95F, .8F}),
                            .min_p = or_off(0, {.02F, .1F}),
                            .typical_p = or_off(1, {.9F}),
                            .min_keep = pick(random, {0, 0, 3}),
                            .repeat_penalty = or_off(1, {1.5F, .7F}),
                            .presence_penalty = or_off(0, {-1.F}),
                            .dry_multiplier = or_off(0, {.3F}),
                            .dry_base = 1.1F,
                            .xtc_probability = or_off(0, {.5F, 1.F}),
                            .logit_bias = {{3, -kInfinity}, {4, 1}},
                            .top_a = or_off(0, {.2F, 1.F}),
                            .tail_free = or_off(1, {.97F, .8F}),
                            .top_n_sigma = or_off(-1, {1.F, 2.5F}),
                            .dynatemp_range = or_off(0, {.5F, 2.F}),
                            .dynatemp_exponent = pick(random, {1.F, .5F, 2.F}),
                            .smoothing_factor = or_off(0, {.1F, .5F})};
    if (trial % 2 == 0) options.repeat_slope = .2F;
    if (trial % 4 != 0) options.order = random_order(random);
    const std::vector<float> logits = random_logits(random, pick(random, {14, 43}), 1.5);
    expect_plain_distribution(options, logits, repetitive_history(random, 20), 600);
  }
}

TEST(Sampler, EachCutFallsAtThePlainDefinitionsToken) {
  std::mt19937 random(7);
  for (int trial = 0; trial < 60; ++trial) {
    // At this temperature every token that is kept is as likely as any other.
    SamplingOptions options{.temperature = 1e9, .top_k = trial % 2 * 50, .top_p = 1, .min_p = 0};
    if (trial % 3 == 0) options.top_a = pick(random, {.1F, .5F, 3.F, 99.F});
    if (trial % 3 == 1) options.tail_free = pick(random, {0.F, .5F, .9F});
    if (trial % 3 == 2) options.top_n_sigma = pick(random, {.5F, 1.F, 1.5F});
    std::vector<float> logits = random_logits(random, 101, 2);
    logits[trial] = -kInfinity;
    const std::vector<double> expected = plain::distribution(options, logits, {});
    std::vector<bool> seen(logits.size());
    for (int seed = 0; seed < 600; ++seed) seen[sample_once(options, seed, logits)] = true;
    for (size_t token = 0; token < seen.size(); ++token) {
      ASSERT_EQ(seen[token], expected[token] > 0) << "trial " << trial << ", token " << token;
    }
  }
}

TEST(Sampler, AnEarlyTemperatureNearZeroStillTakesTheLikeliest) {
  const SamplingOptions options{
      .temperature = kTiny, .top_k = 4, .order = {{SamplerStep::temperature, SamplerStep::top_k}}};
  for (int seed = 0; seed < 20; ++seed) EXPECT_EQ(sample_once(options, seed, {7, 8, 9, 6, 5}), 2);
}

TEST(Sampler, CutsAWideNucleusAtTheRightToken) {
  // At this temperature every token that is kept is as likely as any other.
  std::mt19937 random(2);
  const SamplingOptions options{.temperature = 1e9, .top_k = 0, .top_p = .7F, .min_p = 0};
  const std::vector<float> logits = random_logits(random, 700, .5);
  const std::vector<double> expected = plain::distribution(options, logits, {});
  std::vector<bool> seen(logits.size());
  for (int seed = 0; seed < 5000; ++seed) seen[sample_once(options, seed, logits)] = true;
  for (size_t token = 0; token < seen.size(); ++token) EXPECT_EQ(seen[token], expected[token] > 0);
}

TEST(Sampler, MirostatHoldsSurpriseAtItsTarget) {
  std::vector<float> zipf(1000);
  for (size_t rank = 0; rank < zipf.size(); ++rank) zipf[rank] = -1.1 * std::log(rank + 1);
  // The entropy of the likeliest k tokens passes 3 bits at k = 14, where the first has this share.
  double total = 0;
  for (int rank = 0; rank < 14; ++rank) total += std::exp(zipf[rank]);
  for (const int version : {1, 2}) {
    Sampler sampler({.temperature = 1, .mirostat = version, .mirostat_tau = 3, .seed = 1},
                    zipf.size(), piece_of);
    std::vector<Token> reply;
    while (reply.size() < 3000) reply.push_back(sampler.sample(zipf, reply));
    EXPECT_NEAR(std::count(reply.begin(), reply.end(), 0) / 3000.0, 1 / total, 0.03) << version;
  }
}

TEST(Sampler, DependsOnlyOnSeedAndPosition) {
  const SamplingOptions options{.top_k = 0, .top_p = 1, .min_p = 0};
  std::vector<float> flat(8);
  Sampler sampler(options, flat.size(), piece_of);
  EXPECT_LT(sampler.seed(), 1U << 31);
  std::vector<Token> reply;
  while (reply.size() < 500) {
    const Token token = sampler.sample(flat, reply);
    ASSERT_EQ(token, sample_once(options, sampler.seed(), flat, reply));
    reply.push_back(token);
  }
  for (Token token = 0; token < 8; ++token) EXPECT_THAT(reply, testing::Contains(token));
}

TEST(Sampler, BreaksTiesByLowerToken) {
  std::vector<float> logits(300);
  logits[70] = logits[71] = logits[299] = 1;
  EXPECT_EQ(sample_once({.temperature = 0}, 0, logits), 70);
  for (int seed = 0; seed < 50; ++seed) {
    EXPECT_THAT(sample_once({.top_k = 4}, seed, logits), testing::AnyOf(70, 71, 299, 0));
  }
}

TEST(Sampler, ExtremeSettingsStillChooseAnAllowedToken) {
  std::mt19937 random(3);
  for (int trial = 0; trial < 5000; ++trial) {
    const auto any = [&] { return pick(random, {-kHuge, -1.F, 0.F, kTiny, .5F, 1.F, 2.F, kHuge}); };
    const auto count = [&] { return pick(random, {0, 1, 3, std::numeric_limits<int>::max()}); };
    SamplingOptions options{
        any(),
        count(),
        any(),
        any(),
        any(),
        count(),
        count(),
        pick(random, {kTiny, 1.F, kHuge}),
        any(),
        any(),
        any(),
        any(),
        count(),
        count(),
        {"", "ab"},
        any(),
        any(),
        pick(random, {0, 0, 1, 2}),
        any(),
        any(),
        {{1, kInfinity * (trial % 2 - .5F)}, {2, any()}, {0, -kInfinity}, {0, kInfinity}},
        trial};
    for (float* option :
         {&options.top_a, &options.tail_free, &options.top_n_sigma, &options.dynatemp_range,
          &options.dynatemp_exponent, &options.smoothing_factor}) {
      if (random() % 2 == 0) *option = any();
    }
    if (trial % 3 != 0) options.order = random_order(random);
    std::vector<float> logits(40);
    Sampler sampler(options, logits.size(), piece_of);
    for (int step = 0; step < 3; ++step) {
      std::generate(logits.begin(), logits.end(), any);
      const Token token = sampler.sample(logits, repetitive_history(random, 9));
      ASSERT_TRUE(token > 0 && token < 40) << "trial " << trial << " gave " << token;
    }
  }
}

/// The `count` likeliest, shuffled. Some that are left out may tie with the least of them.
Shortlist shortlist_of(const std::vector<float>& logits, size_t count, std::mt19937& random) {
  Shortlist shortlist{.scratch = random_logits(random, random() % 2 * logits.size(), 99)};
  Candidates& listed = shortlist.candidates;
  for (Token token = 0; token < std::ssize(logits); ++token) {
    listed.push_back({logits[token], token});
  }
  std::shuffle(listed.begin(), listed.end(), random);
  if (count >= listed.size()) return shortlist;
  std::stable_sort(listed.begin(), listed.end(), [](auto a, auto b) { return a.logit > b.logit; });
  listed.resize(count);
  shortlist.ceiling = listed.back().logit;
  std::shuffle(listed.begin(), listed.end(), random);
  return shortlist;
}

TEST(Sampler, AShortlistGivesTheWholeRowsTokenOrNone) {
  constexpr int kVocabulary = 60;
  std::mt19937 random(8);
  int proved = 0;
  for (int trial = 0; trial < 6000; ++trial) {
    const auto or_off = [&](float off, std::initializer_list<float> values) {
      return random() % 5 == 0 ? pick(random, values) : off;
    };
    SamplingOptions options{.temperature = pick(random, {0.F, .7F, 1.5F, 50.F}),
                            .top_k = pick(random, {0, 1, 4, 9, 30}),
                            .top_p = or_off(1, {.95F, .8F}),
                            .min_p = pick(random, {0.F, .05F, .3F, 2.F}),
                            .typical_p = or_off(1, {.9F}),
                            .min_keep = pick(random, {0, 0, 3, 15}),
                            .repeat_penalty = or_off(1, {1.5F, 1.1F, .5F}),
                            .frequency_penalty = or_off(0, {.3F, 2.F, -1.F}),
                            .presence_penalty = or_off(0, {1.F, kHuge, -3.F}),
                            .dry_multiplier = or_off(0, {.3F, 2.F, -2.F}),
                            .xtc_probability = or_off(0, {.5F, 1.F}),
                            .mirostat = trial % 20 < 2 ? trial % 20 + 1 : 0,
                            .logit_bias = {{9, -.5F},
                                           {3, -kInfinity},
                                           {9, -1},
                                           {random() % kVocabulary, or_off(0, {-1.F, -9.F, 6.F})}},
                            .seed = trial,
                            .top_a = or_off(0, {.2F}),
                            .tail_free = or_off(1, {.9F}),
                            .top_n_sigma = or_off(-1, {1.5F}),
                            .dynatemp_range = or_off(0, {.5F}),
                            .smoothing_factor = or_off(0, {.3F})};
    if (trial % 4 == 0) options.order = random_order(random);
    Sampler whole(options, kVocabulary, piece_of);
    Sampler tried(options, kVocabulary, piece_of);
    for (int step = 0; step < 3; ++step) {
      std::vector<float> logits = random_logits(random, kVocabulary + 4, 2);  // with padding
      for (float& logit : logits) logit = trial % 3 == 0 ? std::round(logit) : logit;
      logits[random() % logits.size()] = -kInfinity;
      Shortlist shortlist = shortlist_of(logits, 1 + random() % 70, random);
      logits.resize(kVocabulary);
      const std::vector<Token> history = repetitive_history(random, 20 + step);
      std::vector<float> copy = logits;
      std::optional<Token> token = tried.sample(shortlist, history);
      proved += token ? 1 : 0;
      if (!token) token = tried.sample(copy, history);
      ASSERT_EQ(token, whole.sample(logits, history)) << "trial " << trial;
      ASSERT_EQ(tried.memory().surprise_limit, whole.memory().surprise_limit);
    }
  }
  EXPECT_GT(proved, 5000);
}

TEST(Sampler, RefusesBrokenLogits) {
  for (SamplingOptions options : {SamplingOptions{},
                                  {.temperature = 0},
                                  {.top_k = 0},
                                  {.mirostat = 1},
                                  {.mirostat = 2},
                                  {.top_n_sigma = 1},
                                  {.top_k = 0, .top_a = 1},
                                  {.top_k = 0, .tail_free = .5F},
                                  {.order = std::vector<SamplerStep>()},
                                  {.order = {{SamplerStep::temperature, SamplerStep::top_k}}}}) {
    options.logit_bias = {{0, -kInfinity}};
    for (const float bad : {kInfinity, std::nanf("")}) {
      for (const int token : {0, 200, 299}) {
        std::vector<float> logits(300);
        logits[token] = bad;
        EXPECT_THROW(sample_once(options, 0, logits), Error);
        EXPECT_THROW(log_sum_exp(logits), Error);
        Shortlist shortlist{{{bad, token}, {1, 5}}, 0};
        EXPECT_EQ(Sampler(options, logits.size(), piece_of).sample(shortlist, {}), std::nullopt);
      }
    }
    EXPECT_THAT(
        [&] {
          sample_once(options, 0, {1, -kInfinity});
        },
        ThrowsMessage<Error>(HasSubstr("banned")));
  }
}

TEST(Sampler, NamesTheOptionThatIsOutOfRange) {
  const std::pair<const char*, SamplingOptions> cases[] = {
      {"temperature", {.temperature = std::nanf("")}},
      {"top_p", {.top_p = kInfinity}},
      {"min_keep", {.min_keep = -1}},
      {"repeat_last_n", {.repeat_last_n = -2}},
      {"repeat_penalty", {.repeat_penalty = 0}},
      {"dry_sequence_breakers", {.dry_sequence_breakers = std::vector<std::string>(257)}},
      {"top_a", {.top_a = std::nanf("")}},
      {"dynatemp_range", {.dynatemp_range = kInfinity}},
      {"twice", {.order = {{SamplerStep::top_k, SamplerStep::dry, SamplerStep::top_k}}}},
      {"no step", {.order = {{static_cast<SamplerStep>(-1)}}}},
      {"257 bytes", {.dry_sequence_breakers = {std::string(257, 'a')}}},
      {"mirostat", {.mirostat = 3}},
      {"logit_bias", {.logit_bias = {{10, 0}}}},
      {"logit_bias", {.logit_bias = {{-1, 0}}}}};
  for (const auto& named : cases) {
    EXPECT_THAT([&] { Sampler(named.second, 10, nullptr).seed(); },
                ThrowsMessage<Error>(HasSubstr(named.first)));
  }
}

TEST(DryPenalty, MatchesThePlainDefinition) {
  std::mt19937 random(4);
  int penalised = 0;
  for (int trial = 0; trial < 1000; ++trial) {
    SamplingOptions options{.dry_multiplier = .8F,
                            .dry_allowed_length = pick(random, {0, 1, 2, 4}),
                            .dry_penalty_last_n = pick(random, {-1, -1, 3, 15})};
    if (trial % 2 == 0) options.dry_sequence_breakers = {"ab", "", "cba"};
    const std::vector<Token> history = repetitive_history(random, trial % 90);
    std::vector<float> logits(plain::kPieces.size());
    DryPenalty(options, logits.size(), piece_of).apply(options, history, logits);
    for (Token token = 0; token < std::ssize(logits); ++token) {
      ASSERT_FLOAT_EQ(logits[token], -plain::dry_penalty(options, history, token)) << trial;
      penalised += logits[token] != 0;
    }
  }
  EXPECT_GT(penalised, 500);
}

TEST(DryPenalty, TakesLinearTimeOnOneLongRun) {
  const std::vector<Token> history(1'000'000, 0);
  EXPECT_EQ(sample_once({.temperature = 0, .dry_multiplier = 1}, 0, {9, 1}, history), 1);
}

TEST(Logprobs, MatchDoublePrecision) {
  std::mt19937 random(5);
  for (const size_t size : {1, 31, 32, 33, 50'000}) {
    for (const float spread : {.1F, 3.F, 60.F}) {
      std::vector<float> logits = random_logits(random, size, spread);
      if (size > 1) logits[1] = -kInfinity;
      double total = 0;
      for (const double logit : logits) total += std::exp(logit);
      const float log_total = log_sum_exp(logits);
      EXPECT_NEAR(log_total, std::log(total), 3e-7 + 1e-7 * std::abs(log_total));

      std::vector<float> sorted = logits;
      std::sort(sorted.rbegin(), sorted.rend());
      const std::vector<TokenLogprob> top = top_logprobs(logits, log_total, 40);
      ASSERT_EQ(top.size(), std::min<size_t>(40, size));
      for (size_t rank = 0; rank < top.size(); ++rank) {
        EXPECT_EQ(logits[top[rank].token], sorted[rank]);
        EXPECT_EQ(top[rank].logprob, sorted[rank] - log_total);
      }
      EXPECT_TRUE(top_logprobs(logits, log_total, -1).empty());
    }
  }
}

TEST(LogitBias, IsMergedToOneEntryAToken) {
  LogitBias biases(100'000, {7, 0.5F});
  biases.insert(biases.end(), {{9, kBanned}, {2, 1}, {9, 3}, {2, -3}});
  EXPECT_EQ(merged_logit_bias(biases), (LogitBias{{2, -2}, {7, 50'000}, {9, kBanned}}));
}

}  // namespace
}  // namespace suri
