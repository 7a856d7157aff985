// Requests that share an engine: what they may see of one another, and what each may take.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "base/os/process.h"
#include "engine/pacer.h"
#include "speaker.h"

namespace suri::testing {
namespace {

Tokens written(const Update& update) {
  Tokens tokens;
  for (const GeneratedToken& generated : update.tokens) tokens.push_back(generated.token);
  return tokens;
}

TEST(Namespaces, ShareNothingThatIsCached) {
  for (const int window : {0, 70}) {
    Speaker speaker({.guessing = Guessing::exact_draft, .window = window});
    const Tokens prompt = speaker.model.tokens(70, kTokens - 1);
    const auto cached = [&](const std::string& client) {
      const Request request{.prompt = prompt, .max_tokens = 3, .cache_namespace = client};
      return speaker.reply(request).summary.value().cached_tokens;
    };
    EXPECT_EQ(cached("alice"), 0);
    EXPECT_EQ(cached("bob"), 0);
    EXPECT_EQ(cached("alice"), 69);
    EXPECT_EQ(cached("bob"), 69);
    EXPECT_EQ(cached(""), 0);
  }
}

TEST(Namespaces, ShareNoCompiledGrammar) {
  grammar::Compiler compiler;
  const grammar::TokenIndex tokens;
  Request request{.grammar = "root ::= \"a\"", .cache_namespace = "alice"};
  const auto first = compiler.compile(request, tokens);
  EXPECT_EQ(compiler.compile(request, tokens), first);
  request.cache_namespace = "bob";
  EXPECT_NE(compiler.compile(request, tokens), first);
}

TEST(Fanout, GivesTheRepliesOfSeparateRequests) {
  Speaker speaker({.guessing = Guessing::lookup});
  Request request{.max_tokens = 40,
                  .sampling = {.dry_multiplier = 0.2F, .seed = 5},
                  .stop = {"ddd"},
                  .grammar = "root ::= [a-dAB]* [a] [a-dAB]{30} \"B\"",
                  .banned_phrases = {"abc", "cc"}};
  const Fanout fanout{{{1, 2, 3}, {4, 5}, {6}}, 4};
  const auto channels = speaker.ask_all(request, fanout);
  ASSERT_EQ(channels.size(), 12);
  std::vector<Update> replies(channels.size());
  std::transform(channels.begin(), channels.end(), replies.begin(), Speaker::finish);
  for (size_t i = 0; i < replies.size(); ++i) {
    request.prompt = fanout.prompts[i / 4];
    request.sampling.seed = 5 + i % 4;
    const Update alone = speaker.reply(request);
    EXPECT_EQ(written(replies[i]), written(alone));
    EXPECT_EQ(replies[i].text, alone.text);
    EXPECT_EQ(replies[i].summary.value().reason, alone.summary.value().reason);
  }
}

TEST(LongSequences, GetTheirOwnRotationWhateverIsCachedOrGuessed) {
  constexpr int kShort = 75;
  for (const Guessing guessing : {Guessing::off, Guessing::lookup, Guessing::exact_draft}) {
    Speaker speaker({.guessing = guessing, .short_context = kShort});
    const auto alone = make_cpu_backend({});
    const Tokens text = speaker.model.tokens(90, kTokens - 1);
    for (const int length : {60, 90, kShort, kShort + 1, 60}) {
      std::vector<std::pair<Tokens, Floats>> seen;
      const auto record = [&](std::span<const Token> tokens, std::span<float> logits) {
        seen.emplace_back(Tokens(tokens.begin(), tokens.end()),
                          Floats(logits.begin(), logits.end()));
        logits[tokens.size() % 3] += 50;  // which lookup can guess
        return true;
      };
      speaker.reply(
          {.prompt = {text.begin(), text.begin() + length}, .max_tokens = 20, .steer = record});
      ASSERT_EQ(seen.size(), 20);
      for (const auto& [tokens, logits] : seen) {
        const Floats wanted = logits_alone(speaker.model.program, *alone, tokens);
        ASSERT_TRUE(std::equal(logits.rbegin(), logits.rend(), wanted.rbegin())) << tokens.size();
      }
    }
  }
}

/// Decodes for ever.
struct EndlessTask final : Task {
  EndlessTask(Token token, std::string client) {
    tokens = {token};
    wanted_end = 1;
    cache_namespace = std::move(client);
  }

  bool cancelled() const override { return false; }
  void take(std::span<float> /*row*/) override {}
  std::shared_ptr<Chore> chore() const override { return pending; }
  double chore_seconds() const override { return usual_chore_seconds; }
  void complete() override {}
  void abandon() override {}
  void fail(const std::string& /*message*/) override {}

  std::shared_ptr<Chore> pending;
  double usual_chore_seconds = 0;
};

/// Its tasks all have this token.
std::vector<std::unique_ptr<Task>> endless_request(int count, Token token,
                                                   const std::string& client) {
  std::vector<std::unique_ptr<Task>> tasks(count);
  for (auto& task : tasks) task = std::make_unique<EndlessTask>(token, client);
  return tasks;
}

class Sharing : public ::testing::Test {
 protected:
  void add(int count, Token token, const std::string& client = "") {
    scheduler_.add(endless_request(count, token, client));
  }

  /// The rows of each token in a step, once the places have settled.
  std::map<Token, int> rows() {
    for (int step = 0; step < 12; ++step) scheduler_.plan_step();
    const uint64_t pauses = scheduler_.activity().pauses;
    scheduler_.plan_step();
    EXPECT_EQ(scheduler_.activity().pauses, pauses);
    std::map<Token, int> counts;
    for (const Scheduler::Entry& entry : scheduler_.running())
      counts[entry.task->tokens[0]] += entry.rows;
    return counts;
  }

  Plan plan_{.capacity = {256, 8, 1000, {100}}, .parallel = 8, .batch_tokens = 256};
  PageCache cache_{{}, plan_, {}};
  Scheduler scheduler_{plan_, true, cache_, 0.2};
};

using Rows = std::map<Token, int>;

TEST_F(Sharing, ALargeRequestGivesUpPlacesToLaterOnes) {
  add(128, 1);
  EXPECT_EQ(rows(), (Rows{{1, 8}}));
  add(1, 2);
  EXPECT_EQ(rows(), (Rows{{1, 7}, {2, 1}}));
  add(128, 3);
  EXPECT_EQ(rows(), (Rows{{1, 4}, {2, 1}, {3, 3}}));
}

TEST_F(Sharing, OneClientsRequestsWaitTheirTurnButAnothersDoNot) {
  for (int i = 0; i < 8; ++i) add(1, 1, "alice");
  EXPECT_EQ(rows(), (Rows{{1, 8}}));
  add(1, 2, "alice");
  EXPECT_EQ(rows(), (Rows{{1, 8}}));
  for (int i = 0; i < 9; ++i) add(1, 3, "bob");
  EXPECT_EQ(rows(), (Rows{{1, 4}, {3, 4}}));
}

TEST(WaitingLine, ClientsTakeTurnsAndSoDoLargeRequests) {
  WaitingLine line;
  line.add(endless_request(3, 1, "alice"));
  line.add(endless_request(1, 2, "alice"));
  line.add(endless_request(1, 3, "alice"));
  line.add(endless_request(2, 9, "bob"));
  Tokens order;
  while (!line.empty()) order.push_back(line.take_front()->tokens[0]);
  EXPECT_EQ(order, (Tokens{1, 9, 2, 9, 3, 1, 1}));
}

TEST_F(Sharing, NobodyIsPausedForATaskThatOnlyStandsBehindOneThatCannotFit) {
  auto tasks = endless_request(3, 1, "");
  tasks.back()->tokens.resize(size_t{98} * kPageTokens, 1);
  scheduler_.add(std::move(tasks));
  EXPECT_EQ(rows(), (Rows{{1, 2}}));
  add(1, 2);
  EXPECT_EQ(rows(), (Rows{{1, 2}, {2, 1}}));
  EXPECT_EQ(scheduler_.activity().pauses, 0);
}

std::vector<Scheduler::Entry> endless_entries(int count) {
  std::vector<Scheduler::Entry> entries(count);
  for (Scheduler::Entry& entry : entries) {
    entry.task = std::make_unique<EndlessTask>(0, "");
    entry.results = 1;
  }
  return entries;
}

TEST(Pacer, CostlySequencesTogetherGetAThirdOfTheTime) {
  constexpr double kStep = 0.002;
  constexpr double kCostly = 0.02;
  constexpr int kSteps = 5000;
  std::vector<Scheduler::Entry> entries = endless_entries(6);
  std::vector<int> turns(entries.size());
  Pacer pacer;
  for (int step = 0; step < kSteps; ++step) {
    pacer.choose(entries);
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].sits_out) continue;
      ++turns[i];
      pacer.charge(entries[i], i == 0 ? 0.0001 : kCostly);
    }
    pacer.end_step(kStep);
  }
  EXPECT_EQ(turns[0], kSteps);
  for (size_t i = 1; i < turns.size(); ++i)
    EXPECT_NEAR(turns[i], kSteps * kStep / 2 / kCostly / 5, 3);

  // With nobody to make way for, they all go on.
  const auto costly = std::span(entries).subspan(1);
  pacer.choose(costly);
  for (const Scheduler::Entry& entry : costly) EXPECT_FALSE(entry.sits_out);
}

TEST(Pacer, AMildCostDoesNotWaitForGreatOnes) {
  std::vector<Scheduler::Entry> entries = endless_entries(12);
  std::vector<int> turns(entries.size());
  Pacer pacer;
  for (int step = 0; step < 1000; ++step) {
    pacer.choose(entries);
    for (size_t i = 0; i < entries.size(); ++i) {
      if (entries[i].sits_out) continue;
      ++turns[i];
      pacer.charge(entries[i], i == 0 ? 0.001 : 0.02);
    }
    pacer.end_step(0.002);
  }
  EXPECT_EQ(turns[0], 1000);
  for (size_t i = 1; i < turns.size(); ++i) EXPECT_NEAR(turns[i], 5, 2);
}

TEST(Pacer, ASequenceSitsOutWhileAChoreLongerThanAStepIsUnderWay) {
  std::vector<Scheduler::Entry> entries = endless_entries(2);
  auto& task = static_cast<EndlessTask&>(*entries[0].task);
  task.pending = std::make_shared<Chore>([] {});
  task.usual_chore_seconds = 0.01;
  Pacer pacer;
  const auto sits_out = [&](double step_seconds, size_t running) {
    pacer.end_step(step_seconds);
    pacer.choose(std::span(entries).first(running));
    return entries[0].sits_out;
  };
  EXPECT_FALSE(sits_out(0.05, 2));
  EXPECT_TRUE(sits_out(0.001, 2));
  EXPECT_FALSE(sits_out(0.001, 1));
  task.pending->run();
  EXPECT_FALSE(sits_out(0.001, 2));
  EXPECT_FALSE(entries[0].may_guess);
}

TEST(Pacer, ChangesNoReply) {
  Speaker speaker({.guessing = Guessing::lookup});
  const auto dawdle = [](std::span<const Token> /*tokens*/, std::span<float> /*logits*/) {
    for (const double until = os::thread_seconds() + 0.005; os::thread_seconds() < until;) {
    }
    return true;
  };
  Request quick{.prompt = {1, 2}, .max_tokens = 60, .sampling = {.seed = 1}, .ignore_eos = true};
  Request slow = quick;
  slow.grammar = "root ::= [a-dAB]* [a] [a-dAB]{200}";
  slow.steer = dawdle;
  const auto channels = speaker.ask_together({slow, quick, slow});
  const Tokens beside_quick = written(Speaker::finish(channels[0]));
  EXPECT_EQ(written(Speaker::finish(channels[1])), written(speaker.reply(quick)));
  EXPECT_EQ(written(Speaker::finish(channels[2])), beside_quick);
  EXPECT_EQ(written(speaker.reply(slow)), beside_quick);
}

}  // namespace
}  // namespace suri::testing
