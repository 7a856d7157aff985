// Whole requests on tiny random models: speculation, shortlists, banned phrases, steering and
// faults.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cctype>

#include "engine/phrase_guard.h"
#include "engine/repeat_finder.h"
#include "random_requests.h"
#include "sampling/logits.h"
#include "server/protocols/request_fields.h"
#include "speaker.h"
#include "text/reply_text.h"

namespace suri::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

// The server, which cannot include these, leaves out what they would refuse.
static_assert(server::kStopLimits.count == ReplyText::kMaxStopStrings &&
              server::kStopLimits.bytes == ReplyText::kMaxStopBytes);
static_assert(server::kPhraseLimits.count == PhraseFinder::kMaxPhrases &&
              server::kPhraseLimits.bytes == PhraseFinder::kMaxPhraseBytes);

std::string lower(std::string text) {
  for (char& letter : text) letter = static_cast<char>(std::tolower(letter));
  return text;
}

TEST(Speculation, NeverChangesAReply) {
  RandomProgram random;
  std::map<Guessing, Task::Guessed> guessed;
  std::map<FinishReason, int> reasons;
  uint64_t pauses = 0;
  for (const int window : {0, 3, 70}) {
    Speaker plain({.window = window});
    std::vector<Request> requests;
    std::vector<Update> wanted;
    Tokens earlier;
    for (int i = 0; i < 24; ++i) {
      Request request = requests.emplace_back(random_request(random, earlier));
      request.cache_prompt = false;
      wanted.push_back(plain.reply(request));
      ++reasons[wanted.back().summary.value().reason];
      // The next prompt may go on from this reply, through rows that were computed as guesses.
      earlier = request.prompt;
      for (const Token token : tokens_of(wanted.back())) earlier.push_back(token);
    }
    for (const Guessing guessing :
         {Guessing::lookup, Guessing::exact_draft, Guessing::rough_draft}) {
      Speaker speaker({guessing, window, random.between(0, 1) == 0 ? -1 : random.between(1, 70),
                       random.between(0, 1) == 0 ? 0 : random.between(9, 40), window == 3});
      const auto check = [&](const Update& got, size_t index) {
        SCOPED_TRACE(format("window {}, mode {}, request {}", window, int(guessing), index));
        expect_same(got, wanted[index]);
        guessed[guessing].made += got.summary.value().drafted_tokens;
        guessed[guessing].right += got.summary.value().accepted_tokens;
      };
      for (size_t i = 0; i < requests.size(); ++i) check(speaker.reply(requests[i]), i);

      const auto channels = speaker.ask_together(requests);
      for (size_t i = 0; i < requests.size(); ++i) {
        if (i % 6 == 0 && i + 1 < requests.size()) channels[i + 1]->cancel();
        const Update got = Speaker::finish(channels[i]);
        if (got.summary.value().reason != FinishReason::cancelled) {
          check(got, i);
        } else if (requests[i].banned_phrases.empty()) {
          Tokens start = tokens_of(wanted[i]);
          start.resize(std::min(start.size(), got.tokens.size()));
          EXPECT_EQ(tokens_of(got), start);
        }
      }
      pauses += speaker.engine.activity().pauses;
    }
  }
  for (const auto& [guessing, count] : guessed) {
    EXPECT_GT(count.right, 200) << int(guessing);
    EXPECT_GT(count.made - count.right, 50) << int(guessing);
  }
  EXPECT_GT(pauses, 0);
  EXPECT_GT(reasons[FinishReason::context_full], 0);
  EXPECT_GT(reasons[FinishReason::max_tokens], 0);
}

TEST(Speculation, ADraftDrawsWithTheModelsRandomNumbers) {
  Speaker speaker({.guessing = Guessing::exact_draft, .most = 3});
  Request request{.prompt = {1, 2, 3}, .max_tokens = 200, .ignore_eos = true};
  request.sampling = {.temperature = 1, .repeat_penalty = 1.2F, .seed = 5};
  const Summary summary = speaker.reply(request).summary.value();
  EXPECT_GT(summary.accepted_tokens, 100);
  EXPECT_LE(summary.accepted_tokens, 150);
  EXPECT_EQ(summary.accepted_tokens, summary.drafted_tokens);
}

TEST(Speculation, BacksOffWhenGuessesAreWrong) {
  for (const Guessing guessing : {Guessing::lookup, Guessing::exact_draft}) {
    Speaker speaker({guessing});
    RandomProgram random;
    const Request request{.prompt = {1}, .max_tokens = 250, .steer = [&](auto, auto logits) {
                            logits[random.between(0, 20)] += 100;
                            return true;
                          }};
    EXPECT_LT(speaker.reply(request).summary.value().drafted_tokens, 25);
  }
}

TEST(Speculation, GuessesPayLessInACrowdAndTakeOnlySpareRows) {
  const RandomModel model({});
  const auto guesses = [&](const Program& program, int streams, int spare, double row_cost = 0.2) {
    const std::vector<GuessPolicy::Chances> chances(streams, GuessPolicy::Chances(15, 0.8));
    return GuessPolicy(program, row_cost, -1, 0).choose(chances, {streams, spare});
  };
  EXPECT_GE(guesses(model.program, 1, 100)[0], 3);
  // On a GPU, a fifth row is worth its cost only if many more are likely to be right.
  EXPECT_EQ(guesses(model.program, 1, 100, 0.03)[0], 3);
  const std::vector<GuessPolicy::Chances> sure(1, GuessPolicy::Chances(15, 0.95));
  EXPECT_EQ(GuessPolicy(model.program, 0.03, -1, 0).choose(sure, {1, 100})[0], 15);
  EXPECT_EQ(guesses(model.program, 30, 100), std::vector(30, 0));
  EXPECT_EQ(guesses(model.program, 2, 3), (std::vector{2, 1}));
  EXPECT_LT(guesses(RandomModel({.experts = 4}).program, 1, 100)[0],
            guesses(model.program, 1, 100)[0]);
}

TEST(Growth, ChangesNoReplyEvenIfItIsRefused) {
  RandomProgram random;
  for (const int most_pages : {40, 6}) {
    const int window = random.between(0, 1) * 70;
    Speaker plain({.window = window});
    Speaker speaker({.guessing = Guessing::exact_draft, .window = window, .first_pages = 2});
    speaker.backend.most_pages = most_pages;
    std::map<const Program*, int> largest;
    speaker.backend.on_hold = [&](const Program& program, GroupId, int pages) {
      largest[&program] = std::max(largest[&program], pages);
    };
    const auto check = [&](const Request& request, const Update& got) {
      expect_same(got, plain.reply(request));
    };
    Request first{.prompt = {1}, .max_tokens = kContext - 2, .ignore_eos = true};
    first.sampling.seed = 1;
    check(first, speaker.reply(first));
    std::vector<Request> requests(8);
    for (Request& request : requests) request = random_request(random, {});
    const auto channels = speaker.ask_together(requests);
    for (size_t i = 0; i < requests.size(); ++i) check(requests[i], Speaker::finish(channels[i]));
    EXPECT_EQ(largest.size(), 2);  // the draft model's cache grows too
    EXPECT_GT(largest[&speaker.model.program], 6);
    EXPECT_EQ(speaker.engine.activity().pages_in_use, 0);
  }
}

TEST(Growth, OnlyWhatCannotFitAloneFailsAndOnlyWhileTheMemoryIsGone) {
  Speaker speaker({.first_pages = 3});
  speaker.backend.most_pages = 3;
  const std::vector<Request> requests = {{.prompt = {1}, .max_tokens = 250, .ignore_eos = true},
                                         {.prompt = Tokens(200, 2), .max_tokens = 1},
                                         {.prompt = {3}, .max_tokens = 100, .ignore_eos = true}};
  const auto channels = speaker.ask_together(requests);
  for (const int i : {0, 1}) {
    EXPECT_THAT(Speaker::finish(channels[i]).summary.value().detail,
                HasSubstr("the KV cache cannot grow beyond 128 tokens"));
  }
  EXPECT_EQ(Speaker::finish(channels[2]).tokens.size(), 100);
  EXPECT_EQ(speaker.engine.activity().fault, "");
  speaker.backend.most_pages = 40;
  EXPECT_EQ(speaker.reply(requests[0]).tokens.size(), 250);
}

TEST(Shortlist, ChangesNeitherAReplyNorItsGuesses) {
  RandomProgram random;
  std::array<int, 2> whole_rows{};
  for (const Guessing guessing : {Guessing::off, Guessing::lookup, Guessing::rough_draft}) {
    Speaker plain({guessing});
    Speaker speaker({guessing});
    for (int i = 0; i < 80; ++i) {
      SCOPED_TRACE(format("mode {}, request {}", int(guessing), i));
      Request request = random_request(random, {});
      if (i % 8 != 0) request.steer = nullptr;
      if (i % 8 != 1) request.top_logprobs.reset();
      request.sampling.top_k = random.between(0, 12);
      if (i % 2 == 0) request.sampling.top_p = 1;
      speaker.backend.offered = random.between(1, kTokens + 10);
      const Update got = speaker.reply(request);
      const Update wanted = plain.reply(request);
      expect_same(got, wanted);
      EXPECT_EQ(got.summary.value().drafted_tokens, wanted.summary.value().drafted_tokens);
      EXPECT_EQ(got.summary.value().accepted_tokens, wanted.summary.value().accepted_tokens);
    }
    whole_rows[0] += speaker.backend.whole_rows;
    whole_rows[1] += plain.backend.whole_rows;
  }
  EXPECT_LT(whole_rows[0], 0.7 * whole_rows[1]);
  EXPECT_GT(whole_rows[0], 0.2 * whole_rows[1]);
}

TEST(Shortlist, ServesGuessesAndDraftsToo) {
  for (const Guessing guessing : {Guessing::lookup, Guessing::exact_draft}) {
    Speaker speaker({guessing});
    speaker.backend.offered = 8;
    const Request request{.prompt = {1}, .sampling = {.temperature = 0}, .ignore_eos = true};
    EXPECT_GT(speaker.reply(request).summary.value().accepted_tokens, 0);
    EXPECT_EQ(speaker.backend.whole_rows, 0);
  }
}

TEST(Results, AreReportedBeforeTheNextStepOnlyIfItWouldDelayThem) {
  for (const bool as_a_gpu : {false, true}) {
    Speaker speaker({.as_a_gpu = as_a_gpu});
    std::string events;
    speaker.backend.on_run = [&] { events += 's'; };
    Speaker::finish(
        speaker.ask({.prompt = {1}, .max_tokens = 5, .ignore_eos = true}, [&] { events += 't'; }));
    EXPECT_EQ(events, as_a_gpu ? "stsstststt" : "ststststst");
  }
}

TEST(Results, AListenerThatThrowsEndsOnlyItsOwnRequest) {
  Speaker speaker({});
  const Request request{.prompt = {1}, .max_tokens = 5, .ignore_eos = true};
  EXPECT_EQ(Speaker::finish(speaker.ask(request, [] { throw 7; })).summary.value().reason,
            FinishReason::cancelled);
  EXPECT_EQ(speaker.reply(request).tokens.size(), 5);
}

TEST(Results, ScoresAreFetchedInRuns) {
  Speaker speaker({});
  speaker.reply({.prompt = Tokens(200, 1), .max_tokens = 0, .score_prompt_from = 1});
  EXPECT_EQ(speaker.backend.whole_rows, 199);
  EXPECT_EQ(speaker.backend.reads, 2 * speaker.backend.runs);  // a wait and a fetch
}

TEST(Fault, IsFoundByAStepWithoutResults) {
  Speaker speaker({});
  speaker.backend.failing_read = 1;
  EXPECT_THAT(speaker.reply({.prompt = {1, 2}, .max_tokens = 0}).summary.value().detail,
              HasSubstr("lost in a read"));
}

TEST(RepeatFinder, FindsPassagesAnywhereInALongSequence) {
  RandomProgram random;
  Tokens tokens = random.tokens(100'000, 5000);
  RepeatFinder finder;
  for (int passage = 0; passage < 200; ++passage) {
    // Each is new: a run that was last seen in tokens since taken back is not found again.
    const int from = 500 * passage + random.between(0, 400);
    Repeat repeat;
    for (int i = 0; i < 16; ++i) {
      tokens.push_back(tokens[from + i]);
      repeat = finder.find(tokens);
    }
    ASSERT_GE(repeat.length, 16);
    ASSERT_TRUE(std::equal(tokens.end() - 16, tokens.end(), tokens.begin() + repeat.next - 16));
    tokens.resize(tokens.size() - random.between(0, 15));
  }
}

TEST(Steer, SeesEachPositionOnceAndLeavesLogprobsAlone) {
  Speaker speaker({Guessing::lookup});
  std::vector<Tokens> seen;
  Request request{.prompt = {1, 2, 3}, .ignore_eos = true, .top_logprobs = 0};
  request.sampling.seed = 1;
  request.steer = [&](std::span<const Token> tokens, std::span<float> logits) {
    seen.emplace_back(tokens.begin(), tokens.end());
    return favour_a_loop(tokens, logits) && tokens.size() < 200;
  };
  const Update reply = speaker.reply(request);
  const Summary summary = reply.summary.value();
  EXPECT_EQ(summary.reason, FinishReason::end_of_text);
  EXPECT_GT(summary.accepted_tokens, 0);
  EXPECT_LT(summary.accepted_tokens, summary.drafted_tokens);
  ASSERT_EQ(seen.size(), 198);
  Tokens text = request.prompt;
  for (size_t i = 0; i < reply.tokens.size(); ++i) {
    EXPECT_EQ(seen[i], text);
    text.push_back(reply.tokens[i].token);
  }
  const Update scored = speaker.reply({.prompt = text, .max_tokens = 0, .score_prompt_from = 3});
  EXPECT_EQ(logprobs_of(reply), logprobs_of(scored));
}

TEST(Steer, WhatItThrowsFailsOnlyItsRequest) {
  Speaker speaker({});
  const auto channels = speaker.ask_together(
      {{.prompt = {1}, .steer = [](auto, auto) -> bool { throw std::logic_error("mine"); }},
       {.prompt = {1}, .steer = [](auto, auto) -> bool { throw 7; }},
       {.prompt = {1}, .max_tokens = 5, .ignore_eos = true}});
  EXPECT_EQ(Speaker::finish(channels[0]).summary.value().detail, "mine");
  EXPECT_EQ(Speaker::finish(channels[1]).summary.value().reason, FinishReason::error);
  EXPECT_EQ(Speaker::finish(channels[2]).tokens.size(), 5);
  EXPECT_EQ(speaker.engine.activity().fault, "");
}

TEST(Fault, FailsTheRunningTheWaitingAndEveryLaterRequest) {
  for (int trial = 0; trial < 8; ++trial) {
    Speaker speaker({trial % 4 < 2 ? Guessing::off : Guessing::exact_draft});
    (trial % 2 == 0 ? speaker.backend.failing_run : speaker.backend.failing_read) = 5 + trial;
    const Request request{.prompt = {1, 2, 3}, .ignore_eos = true};
    for (const auto& channel : speaker.ask_together(std::vector(trial < 4 ? 12 : 1, request))) {
      EXPECT_EQ(Speaker::finish(channel).summary.value().reason, FinishReason::error);
      EXPECT_THAT(speaker.engine.activity().fault, HasSubstr("lost in a r"));
      EXPECT_EQ(speaker.engine.activity().running, 0);
    }
    const int runs = speaker.backend.runs;
    EXPECT_EQ(speaker.reply(request).summary.value().detail, speaker.engine.activity().fault);
    EXPECT_EQ(speaker.backend.runs, runs);
  }
}

/// Makes a reply without ever going back: each time from the start, with the bans known beforehand.
struct FromScratch {
  Token next(const Tokens& kept, const std::vector<Floats>& bans, const Floats& last_bans) {
    Request again = request;
    again.banned_phrases.clear();
    again.max_tokens = static_cast<int>(kept.size()) + 1;
    again.steer = [&](std::span<const Token> tokens, std::span<float> logits) {
      const size_t index = tokens.size() - request.prompt.size();
      const Floats& added = index < kept.size() ? bans[index] : last_bans;
      for (int token = 0; token < kTokens; ++token) logits[token] += added[token];
      return true;
    };
    last = speaker.reply(again);
    return last.tokens.back().token;
  }

  Speaker& speaker;
  Request request;
  Update last;
};

TEST(BannedPhrases, LeaveNoTraceOfAbandonedTokens) {
  RandomProgram random;
  Speaker speaker({.guessing = Guessing::lookup, .window = 3});
  Speaker plain({.window = 3});
  int went_back = 0;
  for (int trial = 0; trial < 12; ++trial) {
    Request request{.prompt = random.tokens(random.between(45, 64), 48), .max_tokens = 24};
    request.ignore_eos = true;
    request.top_logprobs = 2;
    request.sampling = {.temperature = 1, .repeat_penalty = 1.2F, .mirostat = trial % 3};
    request.sampling.seed = trial;
    request.stop = {random_text(random, 4, 4), random_text(random, 4, 4)};
    if (trial % 2 == 0) request.grammar = "root ::= ([a-dAB] [a-dAB] [b-dAB]){99}";
    for (int i = 0; i < 10; ++i) request.banned_phrases.push_back(random_text(random, 3, 5));

    const auto text_of = [](Token token) { return letters().piece(token, false); };
    PhraseGuard guard(request.banned_phrases, text_of);
    FromScratch oracle{plain, request};
    Tokens kept;
    std::vector<Floats> bans;
    do {
      Floats added(kTokens);
      guard.apply(added);
      kept.push_back(oracle.next(kept, bans, added));
      bans.push_back(added);
      const int abandoned = guard.push(kept.back());
      went_back += abandoned > 1 ? 1 : 0;
      kept.resize(kept.size() - abandoned);
      bans.resize(kept.size());
      if (abandoned == 0 && oracle.last.summary.value().reason != FinishReason::max_tokens) break;
    } while (std::ssize(kept) < request.max_tokens);

    const Update got = speaker.reply(request);
    expect_same(got, oracle.last);
    for (const std::string& phrase : request.banned_phrases) {
      EXPECT_THAT(lower(got.text), ::testing::Not(HasSubstr(lower(phrase))));
    }
  }
  EXPECT_GT(went_back, 10);
}

TEST(BannedPhrases, GoingBackComputesOnlyTheAbandonedRowsAgain) {
  Speaker speaker({.window = 3});
  const Token a = 0;
  const Token b = 1;
  const Token c = 2;
  Request request{.prompt = Tokens(62, c), .max_tokens = 4, .cache_prompt = false};
  request.banned_phrases = {"aaaa"};
  request.sampling = {.temperature = 0, .logit_bias = {{a, 200}, {b, 100}}};
  EXPECT_EQ(speaker.reply(request).text, "baaa");
  EXPECT_EQ(speaker.engine.activity().computed_tokens, 62 + 3 + 1 + 3);
}

TEST(BannedPhrases, GoBackToTheTokenInWhichOneBegan) {
  const std::vector<std::string> texts = {"x", "a sh", "", "IV", "er!", "a"};
  PhraseGuard guard({"", "Shiver", "hive."},
                    [&](Token token) { return std::string_view(texts[token]); });
  for (const auto& [token, held] : {std::pair{0, 0}, {5, 0}, {1, 1}, {2, 2}, {3, 3}}) {
    EXPECT_EQ(guard.push(token), 0);
    EXPECT_EQ(guard.held(), held);
  }
  EXPECT_EQ(guard.push(4), 4);
  Floats logits(texts.size());
  guard.apply(logits);
  EXPECT_EQ(logits, (Floats{0, kBanned, 0, 0, 0, 0}));
}

TEST(BannedPhrases, AStubbornWriterEndsWithBoundedWork) {
  RandomProgram random;
  const auto text_of = [](Token token) { return letters().piece(token, false); };
  for (int trial = 0; trial < 20; ++trial) {
    // With every ending of these banned but one, a plain search would try all ways to spell them.
    std::vector<std::string> phrases;
    const std::string run(random.between(1, 12), 'a');
    for (const char* end : {"a", "b", "c"}) phrases.push_back(run + end);
    for (int i = 0; i < 6; ++i) phrases.push_back(random_text(random, 2, 4) + "c");
    PhraseGuard guard(phrases, text_of);
    Tokens kept;
    std::vector<int> returns(41);
    while (kept.size() < 40) {
      Floats logits = random.normal(kTokens);
      for (Token token = 0; token < kTokens; ++token) {
        if (lower(std::string(text_of(token))).find_first_not_of('a') == std::string::npos) {
          logits[token] += 3;
        }
      }
      guard.apply(logits);
      const int held = guard.held();
      kept.push_back(
          static_cast<Token>(std::max_element(logits.begin(), logits.end()) - logits.begin()));
      const int abandoned = guard.push(kept.back());
      ASSERT_LE(abandoned, held + 1);
      kept.resize(kept.size() - abandoned);
      if (abandoned > 0) {
        ASSERT_LE(++returns[kept.size()], PhraseGuard::kMostReturns);
      }
    }
    std::string text;
    for (const Token token : kept) text += text_of(token);
    for (const std::string& phrase : phrases) {
      ASSERT_EQ(lower(text).find(lower(phrase)), std::string::npos) << text << " " << phrase;
    }
  }
}

TEST(BannedPhrases, ADeadEndAndTheLimitsAreErrors) {
  Speaker speaker({});
  Request request{.prompt = {1}, .grammar = R"(root ::= "abcd")", .banned_phrases = {"BC"}};
  EXPECT_THAT(speaker.reply(request).summary.value().detail, HasSubstr("banned phrase"));
  request.banned_phrases = {std::string(257, 'a')};
  EXPECT_THAT([&] { speaker.ask(request); }, ThrowsMessage<Error>(HasSubstr("limit is 256")));
  request.banned_phrases.assign(4097, "a");
  EXPECT_THAT([&] { speaker.ask(request); }, ThrowsMessage<Error>(HasSubstr("limit is 4096")));
}

}  // namespace
}  // namespace suri::testing
