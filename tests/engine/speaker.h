#pragma once

// An engine that answers whole requests with a tiny random model.

#include <future>

#include "backends/cpu/cpu.h"
#include "engine/drafter.h"
#include "engine/engine.h"
#include "engine/generation_task.h"
#include "engine/lookup.h"
#include "pipeline_devices.h"
#include "recurrent_toy.h"
#include "support/random_program.h"
#include "support/shortlisting_cpu.h"

namespace suri::testing {

using Tokens = std::vector<Token>;

inline constexpr int kTokens = RandomModel::kVocabulary;
inline constexpr int kContext = 260;
inline constexpr std::string_view kLetters = "abcdAB";

/// Six letters, their pairs, a few triples, a control token and the end.
inline const Tokenizer& letters() {
  static const Tokenizer tokenizer = [] {
    std::vector<std::string> texts;
    for (const char letter : kLetters) texts.push_back({letter});
    for (const char first : kLetters) {
      for (const char second : kLetters) texts.push_back({first, second});
    }
    texts.insert(texts.end(), {"abc", "bcd", "cda", "dab", "aaa", "BAd", "<c>", "</s>"});
    std::vector<int32_t> types(kTokens - 2, 1);
    types.resize(kTokens, 3);
    Metadata metadata;
    metadata.set_text("tokenizer.ggml.model", "gpt2");
    metadata.set_text("tokenizer.ggml.pre", "qwen2");
    metadata.set_texts("tokenizer.ggml.tokens", texts);
    metadata.set_int32s("tokenizer.ggml.token_type", types);
    metadata.set_texts("tokenizer.ggml.merges", std::vector<std::string>{"a a"});
    metadata.set_uint32("tokenizer.ggml.eos_token_id", kTokens - 1);
    return Tokenizer(metadata);
  }();
  return tokenizer;
}

/// The rough draft has the model's weights, but a shorter memory and context and fewer tokens.
enum class Guessing { off, lookup, exact_draft, rough_draft };

struct Settings {
  Guessing guessing = Guessing::off;
  int window = 0;
  int most = -1;
  int batch_tokens = 0;
  bool as_a_gpu = false;
  int short_context = 0;
  /// Whether the model and its draft have a `RecurrentToy`.
  bool recurrent = false;
  /// If positive, the first group starts with this many of forty pages.
  int first_pages = 0;
  /// Devices in a pipeline before the back end.
  int earlier_devices = 0;
};

class Speaker {
 public:
  explicit Speaker(const Settings& settings)
      : model({.window = settings.window, .short_context = settings.short_context}),
        backend(settings.recurrent ? std::make_unique<RecurrentToy>() : make_cpu_backend({}),
                settings.as_a_gpu),
        draft_({.window = settings.guessing == Guessing::rough_draft ? 24 : settings.window,
                .short_context = settings.short_context}),
        plan_(plan_of(model.program, settings)),
        draft_plan_(plan_of(draft_.program, settings)),
        runner_(model.program, pipeline_.place(model.program, backend, settings.earlier_devices),
                plan_.capacity, {}, nullptr, settings.earlier_devices > 0),
        draft_runner_(draft_.program, place_whole(draft_.program, backend), draft_plan_.capacity,
                      {}, nullptr),
        engine(model.program, runner_, plan_, true, guesser(settings)) {}

  std::vector<std::shared_ptr<Channel>> ask_all(const Request& request, const Fanout& fanout,
                                                const std::function<void()>& on_update = {}) {
    GenerationTasks made = make_generation_tasks(request, fanout, letters(), grammar_tokens_,
                                                 {kTokens, kContext}, on_update);
    engine.submit(std::move(made.tasks));
    return made.channels;
  }

  std::shared_ptr<Channel> ask(const Request& request,
                               const std::function<void()>& on_update = {}) {
    return ask_all(request, {}, on_update).front();
  }

  static Update finish(const std::shared_ptr<Channel>& channel) {
    return channel->collect([](const Update& update) { return update.summary.has_value(); },
                            [](const Update& update) { return update; });
  }

  Update reply(const Request& request) { return finish(ask(request)); }

  /// Starts the requests in the same step, by queueing them while another holds up the engine.
  std::vector<std::shared_ptr<Channel>> ask_together(const std::vector<Request>& requests) {
    std::promise<void> held;
    std::promise<void> queued;
    const auto gate = ask({.prompt = {0}, .cache_prompt = false, .steer = [&](auto, auto) {
                             held.set_value();
                             queued.get_future().wait();
                             return false;
                           }});
    held.get_future().wait();
    std::vector<std::shared_ptr<Channel>> channels(requests.size());
    for (size_t i = 0; i < requests.size(); ++i) channels[i] = ask(requests[i]);
    queued.set_value();
    finish(gate);
    return channels;
  }

  RandomModel model;
  ShortlistingCpu backend;

 private:
  static Plan plan_of(Program& program, const Settings& settings) {
    if (settings.recurrent) program.group_for(RecurrentToy::kGroup);
    Plan plan = plan_for(
        program, {.context = kContext, .parallel = 8, .batch_tokens = settings.batch_tokens},
        kContext, {});
    if (settings.first_pages > 0) {
      plan.capacity.pages.front() = 40;
      plan.capacity.first_pages = {settings.first_pages};
      plan.idle_pages = 0;
    }
    return plan;
  }

  std::unique_ptr<Guesser> guesser(const Settings& settings) {
    if (settings.guessing == Guessing::off) return nullptr;
    if (settings.guessing == Guessing::lookup) {
      return make_lookup(model.program, runner_.row_cost(), settings.most);
    }
    const int less = settings.guessing == Guessing::rough_draft ? 1 : 0;
    return make_drafter(
        model.program, runner_,
        {draft_.program, draft_runner_, draft_plan_, kTokens - 2 * less, kContext - 20 * less},
        settings.most);
  }

  PipelineDevices pipeline_;
  RandomModel draft_;
  Plan plan_;
  Plan draft_plan_;
  Runner runner_;
  Runner draft_runner_;
  GrammarTokens grammar_tokens_;

 public:
  Engine engine;
};

}  // namespace suri::testing
