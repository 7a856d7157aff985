// A state group that cannot be rewound, driven through the whole engine.

#include <gtest/gtest.h>

#include "random_requests.h"

namespace suri::testing {
namespace {

/// Checks the state behind every choice of a token against one worked out from nothing.
struct Witness {
  Request watch(Request request) {
    request.steer = [this, steer = request.steer, last = std::make_shared<size_t>()](
                        std::span<const Token> tokens, std::span<float> logits) {
      EXPECT_EQ(logits[RecurrentToy::kWitness], RecurrentToy::witness_after(tokens));
      ++checks;
      returns += tokens.size() < std::exchange(*last, tokens.size()) ? 1 : 0;
      return !steer || steer(tokens, logits);
    };
    return request;
  }

  int checks = 0;
  /// How often a reply has gone back from a banned phrase.
  int returns = 0;
};

TEST(RecurrentState, ReuseGuessesPhrasesAndPausesNeverChangeAReply) {
  constexpr int kRequests = 22;
  constexpr int kFirstLong = 18;
  RandomProgram random;
  Witness witness;
  Summary total;
  for (const Guessing guessing :
       {Guessing::off, Guessing::lookup, Guessing::exact_draft, Guessing::rough_draft}) {
    SCOPED_TRACE(format("mode {}", int(guessing)));
    const int window = std::array{0, 3, 70}.at(random.between(0, 2));
    Speaker fresh({.window = window, .recurrent = true});
    Speaker speaker({.guessing = guessing,
                     .window = window,
                     .batch_tokens = random.between(0, 1) * random.between(9, 40),
                     .recurrent = true,
                     .earlier_devices = int(guessing) % 2 * 2});
    std::vector<Request> requests;
    std::vector<Update> wanted;
    Tokens earlier;
    const auto check = [&](const Update& got, size_t index) {
      SCOPED_TRACE(format("request {}", index));
      expect_same(got, wanted[index]);
      total.cached_tokens += got.summary.value().cached_tokens;
      total.drafted_tokens += got.summary.value().drafted_tokens;
      total.accepted_tokens += got.summary.value().accepted_tokens;
    };
    for (int i = 0; i < kRequests; ++i) {
      Request request = random_request(random, earlier);
      if (i >= kFirstLong) {  // several of these start together, and then outgrow the cache
        request.prompt = random.tokens(10, kTokens - 1);
        request.max_tokens = 200;
        request.ignore_eos = true;
        request.stop.clear();
        request.grammar.clear();
        request.grammar_triggers.clear();
      } else if (i % 2 == 1 && earlier.size() < 200) {  // the next turn
        request.prompt = earlier;
        request.prompt.push_back(0);
      }
      for (int phrase = 0; i % 3 == 0 && phrase < 10; ++phrase) {
        request.banned_phrases.push_back(random_text(random, 4, 5));
      }
      requests.push_back(witness.watch(request));
      request.cache_prompt = false;
      wanted.push_back(fresh.reply(witness.watch(request)));
      check(speaker.reply(requests[i]), i);
      earlier = request.prompt;
      for (const Token token : tokens_of(wanted[i])) earlier.push_back(token);
    }
    for (const auto& [begin, end] : {std::pair{0, kFirstLong}, {kFirstLong, kRequests}}) {
      const auto channels =
          speaker.ask_together({requests.begin() + begin, requests.begin() + end});
      for (int i = begin; i < end; ++i) check(Speaker::finish(channels[i - begin]), i);
    }

    EXPECT_GT(speaker.engine.activity().pauses, 0);
    EXPECT_EQ(speaker.engine.activity().pages_in_use, 0);
  }
  // Each mechanism was reached many times.
  EXPECT_GT(total.cached_tokens, 1000);
  EXPECT_GT(total.accepted_tokens, 200);
  EXPECT_GT(total.drafted_tokens - total.accepted_tokens, 200);
  EXPECT_GT(witness.checks, 5000);
  EXPECT_GT(witness.returns, 50);
}

TEST(RecurrentState, ACheckpointIsNotUsedWhileItsStepIsUnderWay) {
  Speaker speaker({.batch_tokens = 32, .recurrent = true, .earlier_devices = 2});
  // The prompts below find their keys and values in the cache, but no snapshot to go with them.
  speaker.reply({.prompt = Tokens(160, 2), .max_tokens = 1});
  // The first fills a step beside the stream, and the second starts while that is under way.
  Tokens longer(32, 2);
  longer.resize(64, 3);
  Witness witness;
  const Request stream = {.prompt = {1}, .max_tokens = 8, .ignore_eos = true};
  const Request first = witness.watch({.prompt = Tokens(32, 2), .max_tokens = 1});
  const Request second = witness.watch({.prompt = longer, .max_tokens = 1});
  for (const auto& channel : speaker.ask_together({stream, first, second})) {
    Speaker::finish(channel);
  }
  EXPECT_EQ(witness.checks, 2);
}

TEST(RecurrentState, ACheckpointWithinAStepOrBetweenTwoServesARetry) {
  Speaker speaker({.batch_tokens = 10, .recurrent = true});
  Witness witness;
  for (const int length : {45, 48}) {
    const Request request = witness.watch({.prompt = Tokens(length, length), .max_tokens = 1});
    EXPECT_EQ(speaker.reply(request).summary.value().cached_tokens, 0);
    EXPECT_EQ(speaker.reply(request).summary.value().cached_tokens, length - 8);
  }
  EXPECT_EQ(witness.checks, 4);
}

TEST(RecurrentState, RowsThatStayTentativeAreComputedAtMostTwice) {
  Speaker speaker({.window = 3, .recurrent = true});
  Witness witness;
  // The last letters always begin the phrase, and never complete it.
  Request request{.prompt = {2}, .max_tokens = 250, .banned_phrases = {"aaaaab"}};
  request.steer = [](std::span<const Token> /*tokens*/, std::span<float> logits) {
    logits[0] += 200;
    return true;
  };
  EXPECT_EQ(speaker.reply(witness.watch(request)).text, std::string(250, 'a'));
  EXPECT_EQ(witness.checks, 250);
  EXPECT_LT(speaker.engine.activity().computed_tokens, 2 * 250);
}

}  // namespace
}  // namespace suri::testing
