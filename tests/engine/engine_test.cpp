#include "engine/engine.h"

#include <gtest/gtest.h>

#include <functional>
#include <future>
#include <tuple>

#include "backends/cpu/cpu.h"
#include "pipeline_devices.h"
#include "scripted_task.h"
#include "support/random_program.h"

namespace suri::testing {
namespace {

constexpr int kVocabulary = RandomModel::kVocabulary;

class Rig {
 public:
  /// With `devices` beyond the CPU, each has a layer, and they work in a pipeline.
  Rig(const ModelShape& shape, const PlanRequest& request, int devices = 0)
      : model(shape),
        plan(plan_for(model.program, request, request.context, {.pieces = devices + 1})),
        runner_(model.program, pipeline_.place(model.program, *backend_, devices),
                plan.segment_capacity(), {}, nullptr, devices > 0),
        engine_(model.program, runner_, plan, shape.causal) {}

  std::future<Outcome> submit(std::unique_ptr<ScriptedTask> task) {
    std::future<Outcome> outcome = task->promise.get_future();
    std::vector<std::unique_ptr<Task>> tasks;
    tasks.push_back(std::move(task));
    engine_.submit(std::move(tasks));
    return outcome;
  }

  Activity activity() const { return engine_.activity(); }

  /// Checks a reply against the same text computed alone, and returns the tokens found cached.
  int converse(const std::vector<Token>& text, int prompt) {
    const Outcome outcome = submit(std::make_unique<ScriptedTask>(text, prompt, prompt - 1)).get();
    expect_as_alone(outcome, text);
    return outcome.cached;
  }

  void expect_as_alone(const Outcome& outcome, const std::vector<Token>& text) {
    ASSERT_EQ(outcome.ending, "complete");
    ASSERT_FALSE(outcome.logits.empty());
    const Floats alone = logits_alone(model.program, *second_backend_, text);
    EXPECT_TRUE(std::equal(outcome.logits.rbegin(), outcome.logits.rend(), alone.rbegin()));
  }

  /// The first `kept` tokens of `text`, then random ones other than the last of the vocabulary.
  std::vector<Token> continued(std::vector<Token> text, int kept, int length) {
    text.resize(kept);
    for (const Token token : model.tokens(length - kept, kVocabulary - 1)) text.push_back(token);
    return text;
  }

 private:
  std::unique_ptr<Backend> backend_ = make_cpu_backend({.threads = 2});
  std::unique_ptr<Backend> second_backend_ = make_cpu_backend({});
  PipelineDevices pipeline_;

 public:
  RandomModel model;
  Plan plan;

 private:
  Runner runner_;
  Engine engine_;
};

TEST(Engine, ReusesExactlyTheCommonPrefix) {
  Rig rig({}, {.context = 2000});
  const auto first = rig.continued({}, 0, 300);
  EXPECT_EQ(rig.converse(first, 250), 0);
  EXPECT_EQ(rig.converse(first, 250), 249);
  EXPECT_EQ(rig.converse(rig.continued(first, 300, 400), 350), 300);
  for (const int kept : {1, 64, 137}) {
    auto edited = rig.continued(first, kept, 200);
    edited[kept] = kVocabulary - 1;
    EXPECT_EQ(rig.converse(edited, 190), kept);
  }
}

TEST(Engine, NoLongerCountsATaskByTheTimeItHearsOfItsEnd) {
  Rig rig({}, {.context = 2000});
  for (const auto& [cancel_at, throw_at, ending] : {std::tuple{INT32_MAX, -1, "complete"},
                                                    {INT32_MAX, 12, "thrown"},
                                                    {12, -1, "abandoned"},
                                                    {0, -1, "abandoned"}}) {
    auto task = std::make_unique<ScriptedTask>(rig.continued({}, 0, 20), 10, 9);
    task->cancel_at = cancel_at;
    task->throw_at = throw_at;
    Activity seen;
    task->on_end = [&] { seen = rig.activity(); };
    EXPECT_EQ(rig.submit(std::move(task)).get().ending, ending);
    EXPECT_EQ(std::tuple(seen.running, seen.waiting, seen.pages_in_use), std::tuple(0, 0, 0))
        << ending;
  }
}

TEST(Engine, AWindowedModelKeepsTheCacheForARetryAnEditAndTheNextTurn) {
  constexpr int kPrompt = 3000;
  constexpr int kEnd = 3400;
  Rig rig({.window = 100}, {.context = 20000});
  EXPECT_LT(rig.plan.capacity.pages[1], rig.plan.capacity.pages[0] / 2);
  const auto first = rig.continued({}, 0, kEnd);
  EXPECT_EQ(rig.converse(first, kPrompt), 0);
  EXPECT_EQ(rig.converse(rig.continued(first, kPrompt, kPrompt + 5), kPrompt), kPrompt - 1);
  EXPECT_EQ(rig.converse(rig.continued(first, kEnd, kEnd + 20), kEnd + 10), kEnd);
  const auto edit_at = [&](int kept, int variant) {
    auto edited = rig.continued(first, kept, kept + 50);
    edited[kept] = (first[kept] + variant) % kVocabulary;
    return rig.converse(edited, kept + 40);
  };
  EXPECT_EQ(edit_at(kPrompt - 700, 1), kPrompt - 700);
  // The windows far back were given up; but where one prompt branched, the next one can.
  EXPECT_EQ(edit_at(500, 1), 0);
  EXPECT_EQ(edit_at(500, 2), 500);
}

TEST(Scheduler, AShortRequestPassesALongPromptAndALargeRequest) {
  const Plan plan{.capacity = {256, 32, 10000, {1000}}, .parallel = 32, .batch_tokens = 256};
  const auto request = [](int tasks, int length, Token token) {
    std::vector<std::unique_ptr<Task>> list(tasks);
    for (auto& task : list) {
      task = std::make_unique<ScriptedTask>(std::vector<Token>(length, token), length, length - 1);
    }
    return list;
  };
  for (const auto& [tasks, length] : {std::pair{1, 5000}, {500, 100}}) {
    PageCache cache({}, plan, {});
    Scheduler scheduler(plan, true, cache, 0.2);
    scheduler.add(request(tasks, length, 1));
    scheduler.add(request(1, 20, 2));
    Batch batch;
    scheduler.plan_step();
    scheduler.fill(batch, false);
    EXPECT_GE(std::count(batch.tokens.begin(), batch.tokens.end(), 1), 128);
    EXPECT_EQ(std::count(batch.tokens.begin(), batch.tokens.end(), 2), 20);
  }
}

TEST(Scheduler, PromptsGetMoreOfAStreamsStepWhereRowsAreCheap) {
  const Plan plan{.capacity = {512, 32, 10000, {1000}}, .parallel = 32, .batch_tokens = 512};
  for (const auto& [row_cost, rows] : {std::pair{0.2, 64}, {0.04, 320}, {0.001, 511}}) {
    PageCache cache({}, plan, {});
    Scheduler scheduler(plan, true, cache, row_cost);
    for (const int length : {1, 5000}) {
      std::vector<std::unique_ptr<Task>> tasks;
      tasks.push_back(
          std::make_unique<ScriptedTask>(std::vector<Token>(length), length, length - 1));
      scheduler.add(std::move(tasks));
      EXPECT_EQ(scheduler.plan_step().rows, length == 1 ? 1 : 1 + rows);
    }
  }
}

TEST(Scheduler, StreamsAreDividedEvenlyAmongTheStepsUnderWay) {
  RandomModel model({});
  const Plan plan = plan_for(model.program, {.context = 1024}, 1024, {});
  PageCache cache(model.program, plan, [](auto...) {});
  Scheduler scheduler(plan, true, cache, 0.2, nullptr, 3);
  for (int i = 0; i < 8; ++i) {
    std::vector<std::unique_ptr<Task>> tasks;
    tasks.push_back(std::make_unique<ScriptedTask>(std::vector<Token>(9, i), 1, 0));
    scheduler.add(std::move(tasks));
  }
  scheduler.plan_step();  // which admits them
  std::vector<int> rows;
  Batch batch;
  while (scheduler.plan_step().rows > 0) {
    scheduler.fill(batch, false);
    scheduler.set_under_way();
    rows.push_back(batch.rows(RowSet::tokens));
  }
  EXPECT_EQ(rows, (std::vector{3, 3, 2}));
}

TEST(Engine, ACrowdInASmallCacheGetsTheAnswersThatEachGetsAlone) {
  int pauses = 0;
  for (const int window : {0, 1, 70}) {
    for (const auto& [batch_tokens, devices] :
         {std::pair(1, 0), {37, 0}, {256, 0}, {37, 2}, {9, 3}}) {
      constexpr int kContext = 330;
      Rig rig({.window = window, .layers = std::max(2, devices)},
              {.context = kContext, .parallel = 6, .batch_tokens = batch_tokens}, devices);
      RandomModel& random = rig.model;
      std::vector<std::vector<Token>> texts = {rig.continued({}, 0, kContext)};
      std::vector<std::future<Outcome>> outcomes;
      std::vector<std::string> endings;
      for (int i = 0; i < 24; ++i) {
        const auto earlier = texts[random.between(0, i)];
        const int length = random.between(0, 3) == 0 ? kContext : random.between(1, kContext);
        const int kept = random.between(0, std::min<int>(length, static_cast<int>(earlier.size())));
        texts.push_back(rig.continued(earlier, kept, length));
        const int prompt = random.between(1, length);
        const int first_wanted = i % 4 == 0 ? random.between(0, prompt - 1) : prompt - 1;
        auto task = std::make_unique<ScriptedTask>(texts.back(), prompt, first_wanted);
        task->uses_cache = i % 5 != 0;
        endings.emplace_back(i % 7 == 3 ? "abandoned" : i % 7 == 5 ? "thrown" : "complete");
        if (endings.back() == "abandoned") task->cancel_at = random.between(prompt - 1, length - 1);
        if (endings.back() == "thrown") task->throw_at = length - 1;
        outcomes.push_back(rig.submit(std::move(task)));
      }
      for (size_t i = 0; i < outcomes.size(); ++i) {
        const Outcome outcome = outcomes[i].get();
        pauses += std::max(0, outcome.starts - 1);
        // A task that is cancelled in its last step still completes.
        if (outcome.ending == "complete" || endings[i] == "complete") {
          rig.expect_as_alone(outcome, texts[i + 1]);
        } else {
          EXPECT_EQ(outcome.ending, endings[i]);
        }
      }
      rig.converse(rig.continued({}, 0, kContext), kContext);  // which needs every page back
    }
  }
  EXPECT_GT(pauses, 0);
}

TEST(Engine, AnEncoderPacksInputsOfAnyLength) {
  Rig rig({.causal = false}, {.context = 700, .causal = false, .parallel = 1, .batch_tokens = 1});
  std::vector<std::vector<Token>> texts;
  std::vector<std::future<Outcome>> outcomes;
  for (int i = 0; i < 120; ++i) {
    const int length = i % 40 == 7 ? 700 : rig.model.between(1, i < 90 ? 4 : 200);
    texts.push_back(rig.continued({}, 0, length));
    outcomes.push_back(
        rig.submit(std::make_unique<ScriptedTask>(texts.back(), length, length - 1)));
  }
  for (size_t i = 0; i < texts.size(); ++i) rig.expect_as_alone(outcomes[i].get(), texts[i]);
}

}  // namespace
}  // namespace suri::testing
