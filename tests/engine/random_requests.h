#pragma once

// Seeded requests that use many features at once, and a comparison of their replies.

#include <gtest/gtest.h>

#include "speaker.h"

namespace suri::testing {

inline Tokens tokens_of(const Update& update) {
  Tokens tokens;
  for (const GeneratedToken& generated : update.tokens) tokens.push_back(generated.token);
  return tokens;
}

inline Floats logprobs_of(const Update& update) {
  Floats logprobs = update.summary.value().prompt_logprobs;
  for (const GeneratedToken& generated : update.tokens) {
    logprobs.push_back(generated.logprob);
    for (const TokenLogprob& top : generated.top) logprobs.push_back(top.logprob);
  }
  return logprobs;
}

inline void expect_same(const Update& got, const Update& wanted) {
  EXPECT_EQ(tokens_of(got), tokens_of(wanted));
  EXPECT_EQ(got.text, wanted.text);
  EXPECT_TRUE(logprobs_of(got) == logprobs_of(wanted));
  EXPECT_EQ(got.summary.value().reason, wanted.summary.value().reason);
  EXPECT_EQ(got.summary.value().detail, wanted.summary.value().detail);
  EXPECT_EQ(got.summary.value().generated_tokens, std::ssize(wanted.tokens));
}

inline std::string random_text(RandomProgram& random, int least, int most) {
  std::string text(random.between(least, most), ' ');
  for (char& letter : text) letter = kLetters[random.between(0, kLetters.size() - 1)];
  return text;
}

/// Mostly goes round a short loop of tokens, so that lookup is often right.
inline bool favour_a_loop(std::span<const Token> tokens, std::span<float> logits) {
  if (tokens.size() % 29 != 0) logits[(tokens.back() + 7) % 42] += 9;
  return true;
}

inline Request random_request(RandomProgram& random, const Tokens& earlier) {
  const auto one_in = [&](int count) { return random.between(1, count) == 1; };
  Request request{.prompt = earlier};
  request.prompt.resize(random.between(0, std::min<int>(static_cast<int>(earlier.size()), 140)));
  for (const Token token : random.tokens(random.between(1, 60), kTokens - 1)) {
    request.prompt.push_back(token);
  }
  request.max_tokens = one_in(4) ? -1 : random.between(0, 120);
  request.ignore_eos = !one_in(5);
  request.cache_prompt = !one_in(5);
  if (!one_in(3)) request.top_logprobs = random.between(0, 3);
  if (one_in(6)) request.score_prompt_from = 1;
  if (one_in(2)) request.steer = favour_a_loop;
  if (one_in(4)) request.stop = {random_text(random, 4, 6), random_text(random, 5, 6)};
  if (one_in(4)) {
    request.grammar = "root ::= ([a-d] [a-dAB] [a-dAB] [b-dAB]){20,40}";
    if (one_in(2)) request.grammar_triggers = {random_text(random, 2, 3)};
  }
  for (int i = one_in(3) ? 4 : 0; i > 0; --i) {
    request.banned_phrases.push_back(random_text(random, 3, 6));
  }
  SamplingOptions& sampling = request.sampling;
  sampling.seed = random.between(0, 1000);
  sampling.temperature = one_in(3) ? 0 : 0.1F * static_cast<float>(random.between(1, 10));
  if (one_in(4)) sampling.repeat_penalty = 1.1F, sampling.frequency_penalty = 0.05F;
  if (one_in(5)) sampling.dry_multiplier = 0.1F;
  if (one_in(5)) sampling.xtc_probability = 0.2F;
  if (one_in(4)) sampling.mirostat = random.between(1, 2), sampling.mirostat_tau = 2;
  return request;
}

}  // namespace suri::testing
