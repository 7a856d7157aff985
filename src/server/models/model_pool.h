#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <exception>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "base/os/threads.h"
#include "server/http/http.h"
#include "server/models/memory_budget.h"
#include "server/models/model_catalog.h"

namespace suri::server {

/// What the server's program does for it. Each may be called from any thread.
struct ModelHost {
  std::function<Model(const std::string& source, const LoadOptions&)> load;
  Note note;
  Progress progress;
};

/// Each is off unless it is positive.
struct PoolLimits {
  /// A model is unloaded once it has been idle this long, unless a request asks for another time.
  int idle_seconds = 0;
  /// The most models that are loaded at once.
  int models = 0;
};

/// Loads models as requests need them, one at a time on a thread of its own, and unloads the least
/// recently used to make room.
class ModelPool {
  struct Slot;

 public:
  using Clock = std::chrono::steady_clock;
  using Seconds = std::chrono::duration<double>;

  /// A request's claim on a model, which is not unloaded while the lease lasts.
  class Lease {
   public:
    /// `wake` is called if the lease is settled later than at once. A `brief` one runs nothing, so
    /// it need not wait its turn for a model that is still running.
    Lease(ModelPool& pool, ModelHandle served, bool brief, Wake wake);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    /// Whether the model is loaded, has failed to load, or is outdated.
    bool settled() const { return settled_; }
    /// Once it is settled, whether a file changed before the model was loaded. The request should
    /// then ask the catalog again.
    bool outdated() const { return slot_ == nullptr && !failure_; }
    /// Once it is settled and not outdated. Throws if the model failed to load.
    Model& model() const;
    const ServedModel& served() const { return *served_; }
    Clock::time_point asked() const { return asked_; }
    /// Once it is settled, how long that took.
    Seconds wait() const { return wait_; }
    /// Unloads the model once it has been idle this long, unless another request comes first.
    void keep_for(Seconds time);

   private:
    friend class ModelPool;

    ModelPool& pool_;
    ModelHandle served_;
    bool brief_;
    Wake wake_;
    Clock::time_point asked_ = Clock::now();
    Seconds wait_{};
    /// Null until it is settled, and after a failure.
    Slot* slot_ = nullptr;
    std::optional<HttpError> failure_;
    std::atomic<bool> settled_ = false;
  };

  struct Resident {
    ModelHandle served;
    MemoryPlan plan;
    Vocabulary vocabulary;
    /// From now until it is unloaded, if there is a limit.
    std::optional<Seconds> time_left;
  };

  ModelPool(ModelHost host, PoolLimits limits);
  /// No lease may be left. It abandons a load that is in progress.
  ~ModelPool();

  void adopt(ModelHandle served, Model model);
  /// Unloads the model, if it is loaded, as soon as it is idle.
  void expire(const ServedModel& served);
  /// The same, whatever requests come: its files have changed.
  void retire(const ServedModel& served);
  /// Whether the model is loaded, and has no fault.
  bool can_run(const ServedModel& served);

  /// The most recently used first.
  std::vector<Resident> residents() const;
  std::optional<Resident> resident(const ServedModel& served) const;
  /// Whether it takes images. Until it is loaded, that is whether it has a projector.
  bool can_see(const ServedModel& served) const;
  /// The sum over all models, with the counts of those that have been unloaded. A retired
  /// model's fault is left out, since no later request meets it; but a driver's outlasts the models
  /// that used it.
  Activity activity() const;

 private:
  struct Slot {
    ModelHandle served;
    Model model;
    int users = 0;
    /// Those of them that are not brief.
    int runners = 0;
    Clock::time_point last_used = Clock::now();
    std::optional<Seconds> keep;
    /// Its room is wanted, so new requests wait until it has been unloaded and loaded again.
    bool closing = false;
    /// It only finishes the requests that it has.
    bool retired = false;

    std::optional<Clock::time_point> expiry() const;
    bool has_expired() const;
  };

  /// What has come to light about a model while it waits for room.
  struct Findings {
    bool file_is_sound = false;
    /// The budget has room for it and the machine has not, since other programs have grown.
    bool crowded_out = false;
    bool has_tried_other_gpus = false;
  };

  using Lock = std::unique_lock<std::mutex>;

  void run();
  /// Does one thing that is due, and returns false if nothing is.
  bool step(Lock& lock);
  /// How long an idle model stays, if no request says.
  std::optional<Seconds> usual_keep() const;
  bool has_room(const MemoryPlan& newcomer, const std::vector<const MemoryPlan*>& others) const;
  /// Whether to plan `newcomer` afresh before anything is unloaded for it.
  bool may_fit_another_gpu(const ServedModel& newcomer) const;
  /// The models whose room `newcomer` needs. Idle ones go before busy ones, then those that are
  /// closing already, and then the least recently used.
  std::vector<Slot*> victims_for(const ServedModel& newcomer, bool at_least_one);
  /// Whether `waiter` would still fit, once the `closing` models have gone, if `other` were loaded.
  bool leaves_room(const ServedModel& other, const ServedModel& waiter,
                   const std::vector<Slot*>& closing) const;
  void load(Lock& lock, const ModelHandle& served);
  void unload(Lock& lock, const Slot& slot, std::string_view why);
  Slot* slot_of(const ServedModel& served);
  /// Settles the leases that wait for `served`: with `slot`, with `failure`, or else as outdated.
  void settle(const ServedModel& served, Slot* slot, const std::optional<HttpError>& failure = {});
  void refuse(const ServedModel& served, const std::exception_ptr& failure);
  void grant(Lease& lease, Slot& slot) const;

  ModelHost host_;
  PoolLimits limits_;
  mutable std::mutex mutex_;
  std::condition_variable changed_;
  /// Only the pool's thread removes one.
  std::list<Slot> slots_;
  /// In order of arrival.
  std::list<Lease*> waiting_;
  /// Only the pool's thread uses these two.
  MemoryBudget budget_;
  /// By the file of each model that is waited for.
  std::map<std::filesystem::path, Findings> findings_;
  /// The counts of the models that have gone.
  Activity unloaded_;
  /// A model has been on a GPU, or was meant to be. Otherwise a dead driver does no harm.
  bool needs_gpu_ = false;
  std::atomic<bool> stopping_ = false;
  os::Thread thread_;
};

}  // namespace suri::server
