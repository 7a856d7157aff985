// What each kind of state group matches and keeps, with no model behind the pages.

#include "engine/page_cache.h"

#include <gtest/gtest.h>

#include <set>

#include "support/random_program.h"

namespace suri::testing {
namespace {

/// Wants the result of its last token.
struct Prompt final : Task {
  explicit Prompt(Spans spans, std::string client = "") {
    static_cast<Spans&>(*this) = std::move(spans);
    cache_namespace = std::move(client);
    wanted_begin = length() - 1;
    wanted_end = length();
  }

  bool cancelled() const override { return false; }
  void take(std::span<float> /*row*/) override {}
  void complete() override {}
  void abandon() override {}
  void fail(const std::string& /*message*/) override {}
};

PageCache cache_with(std::vector<int> pages, int idle_pages, const StateGroup& second = {}) {
  Program program;
  program.group_for(second);
  return {program,
          {.capacity = {.pages = std::move(pages)}, .idle_pages = idle_pages},
          [](GroupId, int, int) {}};
}

/// Computes the rows below `end` in one step.
Batch advance(PageCache& cache, Lease& lease, int end) {
  Batch batch;
  EXPECT_TRUE(cache.reserve(lease, end));
  cache.add_to(batch, lease, std::span(lease.task->tokens).first(end).subspan(lease.computed()));
  cache.settle(lease);
  return batch;
}

/// Computes all of a prompt, and returns how much was found cached.
int compute(PageCache& cache, Prompt prompt) {
  Lease lease = cache.attach(prompt, 0).value();
  const int cached = lease.length;
  prompt.wanted_begin = prompt.wanted_end;
  while (lease.length < prompt.length()) {
    advance(cache, lease, std::min(lease.length + 100, prompt.length()));
  }
  cache.release(lease);
  return cached;
}

TEST(PageCache, ALongSequenceTouchesOnlyAFewWindowPages) {
  PageCache cache = cache_with({2001, 1000}, 2001, {.window = 128});
  Prompt task({std::vector<Token>(10)});
  Lease lease = cache.attach(task, 0).value();
  task.tokens.resize(size_t{2000} * kPageTokens);
  task.wanted_begin = task.wanted_end = task.length();
  for (int end = 32; end <= task.length(); end += 32) advance(cache, lease, end);
  const std::vector<int>& table = lease.holdings[1].table;
  EXPECT_LE(std::set(table.begin(), table.end()).size(), 5);
  cache.release(lease);
  EXPECT_EQ(cache.pages_in_use(), 0);
}

TEST(PageCache, ShortRequestsDoNotCommitAHugePool) {
  PageCache cache = cache_with({100000}, 50);
  for (Token first = 0; first < 1000; ++first) {
    Prompt task({std::vector<Token>(100, first)});
    Lease lease = cache.attach(task, 0).value();
    task.wanted_begin = task.wanted_end;
    advance(cache, lease, 100);
    ASSERT_LT(lease.holdings[0].table.back(), 54);
    cache.release(lease);
  }
  EXPECT_EQ(cache.cached_length(Prompt({std::vector<Token>(100, 980)})), 100);
}

/// Llama 3.1's cache on a GPU, which has memory for `most` pages.
struct GrowingCache {
  int most = 2049;
  std::vector<int> asked;
  PageCache cache{{},
                  {.capacity = {.pages = {2049}, .first_pages = {257}}, .idle_pages = 256},
                  [](GroupId, int, int) {},
                  [this](GroupId, int pages) { return asked.emplace_back(pages) <= most; }};

  int compute(int tokens, Token token) {
    return testing::compute(cache, Prompt({std::vector<Token>(tokens, token)}));
  }
};

TEST(PageCache, GrowsInFewStepsAndNotForShortRequests) {
  GrowingCache gpu;
  for (Token token = 0; token < 40; ++token) gpu.compute(1000, token);
  EXPECT_TRUE(gpu.asked.empty());
  // Two long chats that take turns both stay cached.
  for (const Token token : {100, 101}) gpu.compute(10000, token);
  EXPECT_EQ(gpu.compute(10000, 100), 9999);
  for (Token token = 40; token < 80; ++token) gpu.compute(1000, token);
  EXPECT_EQ(gpu.asked, std::vector{513});
  gpu.cache.attach(Prompt({std::vector<Token>(70000)}), 0).value();
  EXPECT_EQ(gpu.asked, (std::vector{513, 2049}));
}

TEST(PageCache, TakesLessIfItMustAndDoesNotKeepAsking) {
  GrowingCache gpu{.most = 400};
  gpu.compute(300 * kPageTokens, 0);
  // After each refusal, whatever has grown is given back.
  EXPECT_EQ(std::exchange(gpu.asked, {}), (std::vector{513, 257, 301}));
  const Prompt large({std::vector<Token>(size_t{450} * kPageTokens, 1)});
  for (int step = 0; step < 5; ++step) EXPECT_FALSE(gpu.cache.attach(large, 0));
  EXPECT_EQ(gpu.asked, (std::vector{513, 301, 451, 301}));
  EXPECT_FALSE(gpu.cache.can_hold(large));
  gpu.most = 2049;
  EXPECT_TRUE(gpu.cache.can_hold(large));
  EXPECT_TRUE(gpu.cache.attach(large, 0));
}

TEST(PageCache, GrowsForPagesFromADisk) {
  GrowingCache gpu{.most = 513};
  int taken = 0;
  while (gpu.cache.group(0).take_for({{}, {{taken}}}) != kNoPage) ++taken;
  EXPECT_EQ(taken, 513);
}

TEST(PageCache, ReusesExactlyWhatTheSameClientHasComputedOfTextAndOpaqueSpans) {
  // Here a prompt is one description a position. Text and stand-ins have the same few tokens.
  struct Sent {
    Spans spans;
    std::vector<std::string> positions;
    int client = 0;
  };
  RandomProgram random;
  PageCache cache = cache_with({5000}, 5000);
  std::vector<Sent> sent(1);
  for (int trial = 0; trial < 300; ++trial) {
    Sent next = sent[random.between(0, trial)];
    Spans& spans = next.spans;
    int kept = random.between(0, spans.length());
    for (; !spans.opaque.empty() && spans.opaque.back().end() > kept; spans.opaque.pop_back()) {
      kept = std::min(kept, spans.opaque.back().begin);
    }
    spans.tokens.resize(kept);
    next.positions.resize(kept);
    next.client = random.between(0, 3) / 3;
    for (int parts = random.between(1, 4); parts > 0; --parts) {
      const int rows = random.between(1, 2) * 5;
      const int columns = random.between(1, 2) * 5;
      const auto content = static_cast<uint8_t>(random.between(0, 1));
      const bool is_text = random.between(0, 1) == 0;
      if (!is_text) spans.opaque.push_back({spans.length(), rows, columns, {content}});
      for (int i = 0; i < rows * columns; ++i) {
        spans.tokens.push_back(is_text ? content : 0);
        next.positions.push_back(::testing::PrintToString(
            is_text ? std::vector<int>{content} : std::vector<int>{content, rows, columns, i}));
      }
    }
    ptrdiff_t longest = 0;
    for (const Sent& other : sent) {
      if (other.client != next.client) continue;
      longest = std::max(longest, std::ranges::mismatch(next.positions, other.positions).in1 -
                                      next.positions.begin());
    }
    ASSERT_EQ(compute(cache, Prompt(spans, std::to_string(next.client))),
              std::min<ptrdiff_t>(longest, spans.length() - 1));
    sent.push_back(std::move(next));
  }
}

TEST(PageCache, RowsOfAnImageGetItsGridAndTextGoesOnAfterItsLongerSide) {
  PageCache cache = cache_with({2}, 2);
  const Prompt task({std::vector<Token>(12), {{1, 2, 3}, {8, 2, 1}}});
  Lease lease = cache.attach(task, 0).value();
  const Batch batch = advance(cache, lease, 11);
  EXPECT_EQ(batch.positions, consecutive(11));
  const std::vector<Coordinates> wanted = {{0, 0, 0}, {1, 1, 1}, {1, 1, 2}, {1, 1, 3},
                                           {1, 2, 1}, {1, 2, 2}, {1, 2, 3}, {4, 4, 4},
                                           {5, 5, 5}, {5, 6, 5}, {7, 7, 7}};
  EXPECT_EQ(batch.coordinates, wanted);
}

TEST(PageCache, SnapshotsServeTheNextTurnARetryAnEditAndASecondBranch) {
  PageCache cache = cache_with({1000, 40}, 1000, {StateGroup::Kind::recurrent});
  // A prompt of `length` tokens, which leaves the first one after `kept`.
  Token variant = 0;
  const auto cached = [&](int kept, int length) {
    std::vector<Token> tokens(kept);
    tokens.resize(length, ++variant);
    return compute(cache, Prompt({tokens}));
  };
  EXPECT_EQ(cached(3000, 3000), 0);
  EXPECT_EQ(cached(3000, 3100), 3000);
  EXPECT_EQ(cached(2997, 3100), 2992);
  EXPECT_EQ(cached(2500, 2600), 3000 - kEditableTokens);
  // Far back there is none; but where one prompt branched, the next one can.
  EXPECT_EQ(cached(450, 600), 0);
  EXPECT_EQ(cached(450, 600), 450);
  EXPECT_EQ(cache.pages_in_use(), 0);
}

TEST(PageCache, ASnapshotKeepsUpWithRowsThatAreAlwaysPartlyTentative) {
  PageCache cache = cache_with({100, 6}, 100, {StateGroup::Kind::recurrent});
  Prompt task({{0}});
  task.revocable_from = 0;
  Lease lease = cache.attach(task, 0).value();
  while (task.length() < 1000) {
    Batch batch;
    ASSERT_TRUE(cache.reserve(lease, task.length()));
    cache.add_to(batch, lease, std::span(task.tokens).subspan(lease.computed()));
    task.tokens.push_back(0);
    task.wanted_begin = task.wanted_end++;
    task.revocable_from = std::max(0, task.length() - 5);
    cache.settle(lease);
    ASSERT_GE(lease.length, task.revocable_from - kPageTokens - 2);
  }
  // After a pause it goes on from there.
  const int settled = lease.length;
  cache.release(lease);
  EXPECT_EQ(cache.attach(task, 0).value().length, settled);
}

}  // namespace
}  // namespace suri::testing
