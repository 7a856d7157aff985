#pragma once

#include <condition_variable>
#include <deque>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/os/threads.h"
#include "base/stopwatch.h"
#include "engine/chore.h"
#include "engine/disk/disk_cache.h"
#include "engine/guesser.h"
#include "engine/pacer.h"
#include "engine/picture_store.h"
#include "engine/result_reader.h"
#include "engine/scheduler.h"
#include "runtime/runner.h"

namespace suri {

/// The thread that runs a model: it takes tasks from any thread, and steps until they are done.
class Engine {
 public:
  /// `guesser` is null for no speculative decoding, and `pictures` for a model that cannot see.
  Engine(const Program& program, Runner& runner, const Plan& plan, bool causal,
         std::unique_ptr<Guesser> guesser = nullptr,
         std::unique_ptr<PictureStore> pictures = nullptr,
         const std::optional<DiskCache::Settings>& disk = std::nullopt);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  /// Abandons the tasks that are left, and finishes writing to the disk.
  ~Engine();

  /// Takes the tasks of one request. Each task's tokens are in the vocabulary, at least one and at
  /// most the context.
  void submit(std::vector<std::unique_ptr<Task>> tasks);
  Activity activity() const;

 private:
  struct StepUnderWay {
    uint64_t number = 0;
    int kept_rows = 0;
    int scored_rows = 0;
  };

  void serve();
  /// Comes before any task hears of its end, so that whoever has a reply never finds it counted.
  void publish_activity();
  std::unique_ptr<Task> retire(Scheduler::Entry& entry);
  /// Fails tasks that have left the scheduler, or abandons them if there is no error.
  void end_tasks(const std::vector<std::unique_ptr<Task>>& taken,
                 const std::optional<std::string>& error);
  bool has_work() const;
  /// Waits for work. False when the engine is to stop.
  bool take_arrivals();
  /// Encodes the pictures that running tasks wait for, as long as it is their turn.
  void work_on_pictures();
  Scheduler::Load plan_step();
  /// Throws only if a device has failed, or the model's file has changed.
  void step();
  /// False if no task has rows for it.
  bool start_step();
  /// Ends the oldest step under way. `watch` has been running since the model's work began.
  void finish_step(Stopwatch& watch);
  /// Ends the steps under way, so that their pages hold what the cache says.
  void finish_steps();
  /// Gives a task its results, and returns its error, if any.
  std::optional<std::string> deliver(Scheduler::Entry& entry);
  std::optional<std::string> deliver_row(const Scheduler::Entry& entry, int result);

  const Program& program_;
  Runner& runner_;
  ResultReader results_;
  bool causal_;
  std::unique_ptr<Guesser> guesser_;
  int steps_at_once_;
  std::unique_ptr<PictureStore> pictures_;
  /// Pictures and steps share the time evenly. This is how many more seconds pictures have had.
  double pictures_lead_ = 0;
  PageCache cache_;
  std::unique_ptr<DiskCache> disk_;  // may be null
  Scheduler scheduler_;
  Pacer pacer_;
  ChoreThread chores_;
  Batch batch_;
  std::deque<StepUnderWay> under_way_;  // oldest first
  /// Once a step has failed, nothing that the devices hold can be trusted.
  std::optional<std::string> fault_;

  mutable std::mutex mutex_;
  std::condition_variable wake_;
  std::vector<std::vector<std::unique_ptr<Task>>> arrivals_;  // by request
  Activity activity_;
  bool stopping_ = false;
  os::Thread thread_;
};

}  // namespace suri
