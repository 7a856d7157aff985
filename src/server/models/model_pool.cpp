#include "server/models/model_pool.h"

#include <algorithm>
#include <tuple>
#include <utility>

#include "base/format.h"
#include "server/http/error_body.h"

namespace suri::server {
namespace {

constexpr std::chrono::milliseconds kRetryWithoutMemory{100};

bool share_paths(const ServedModel& a, const ServedModel& b) {
  return a.path == b.path && a.options.draft_model == b.options.draft_model;
}

/// The catalog makes a new `ServedModel` when a name changes, and the loaded file stays of use.
bool loads_alike(const ServedModel& a, const ServedModel& b) {
  return share_paths(a, b) && a.stamps == b.stamps;
}

/// Runs slow `work` without the lock, and returns whatever it throws.
template <class Work>
std::exception_ptr attempt(std::unique_lock<std::mutex>& lock, const Work& work) {
  std::exception_ptr failure;
  lock.unlock();
  try {
    work();
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  lock.lock();
  return failure;
}

/// The plan for the memory that is really free, unless that is less than the model is meant to
/// have.
std::optional<MemoryPlan> plan_now(const ServedModel& served) {
  // What this throws is the file's fault, and anything later the memory's.
  Model::inspect(served.source(), served.options);
  try {
    MemoryPlan plan = Model::plan(served.source(), served.options);
    if (falls_short(plan, served.plan)) return std::nullopt;
    // Another GPU may round differently.
    if (served.options.deterministic && plan.device != served.plan.device) return std::nullopt;
    return plan;
  } catch (const Error&) {
    return std::nullopt;
  }
}

void require_same_files(const ServedModel& served) {
  if (!are_current(served.stamps)) throw Error("its file has changed");
}

void add_counts(Activity& total, const Activity& part) {
  total.steps += part.steps;
  total.computed_tokens += part.computed_tokens;
  total.pauses += part.pauses;
}

}  // namespace

ModelPool::Lease::Lease(ModelPool& pool, ModelHandle served, bool brief, Wake wake)
    : pool_(pool), served_(std::move(served)), brief_(brief), wake_(std::move(wake)) {
  const std::lock_guard lock(pool_.mutex_);
  Slot* slot = pool_.slot_of(*served_);
  if (slot != nullptr && (!slot->closing || (brief_ && slot->runners > 0))) {
    pool_.grant(*this, *slot);
  } else {
    pool_.waiting_.push_back(this);
    pool_.changed_.notify_one();
  }
}

ModelPool::Lease::~Lease() {
  const std::lock_guard lock(pool_.mutex_);
  const bool matters =
      !pool_.waiting_.empty() || (slot_ != nullptr && (slot_->keep || slot_->retired));
  if (!settled_) pool_.waiting_.remove(this);
  if (slot_ != nullptr) {
    --slot_->users;
    // Polling /slots or /props must not keep a model loaded.
    if (!brief_) {
      --slot_->runners;
      slot_->last_used = Clock::now();
    }
  }
  if (matters) pool_.changed_.notify_one();
}

Model& ModelPool::Lease::model() const {
  if (slot_ == nullptr) throw HttpError(failure_.value());
  return slot_->model;
}

void ModelPool::Lease::keep_for(Seconds time) {
  const std::lock_guard lock(pool_.mutex_);
  slot_->keep = time;
}

std::optional<ModelPool::Clock::time_point> ModelPool::Slot::expiry() const {
  if (retired && users == 0) return last_used;
  if (!keep || users > 0) return std::nullopt;
  return last_used + std::chrono::duration_cast<Clock::duration>(*keep);
}

bool ModelPool::Slot::has_expired() const {
  return expiry().value_or(Clock::time_point::max()) <= Clock::now();
}

ModelPool::ModelPool(ModelHost host, PoolLimits limits)
    : host_(std::move(host)), limits_(limits), thread_([this] { run(); }) {}

ModelPool::~ModelPool() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  changed_.notify_one();
  thread_.join();
}

void ModelPool::adopt(ModelHandle served, Model model) {
  const std::lock_guard lock(mutex_);
  needs_gpu_ |= gpu_bytes(model.memory()) > 0;
  slots_.push_back({.served = std::move(served), .model = std::move(model), .keep = usual_keep()});
  changed_.notify_one();
}

void ModelPool::expire(const ServedModel& served) {
  const std::lock_guard lock(mutex_);
  if (Slot* slot = slot_of(served)) slot->keep = Seconds(0);
  changed_.notify_one();
}

void ModelPool::retire(const ServedModel& served) {
  const std::lock_guard lock(mutex_);
  if (Slot* slot = slot_of(served)) slot->retired = true;
  changed_.notify_one();
}

bool ModelPool::can_run(const ServedModel& served) {
  const std::lock_guard lock(mutex_);
  const Slot* slot = slot_of(served);
  return slot != nullptr && !slot->has_expired() && slot->model.activity().fault.empty();
}

std::vector<ModelPool::Resident> ModelPool::residents() const {
  const std::lock_guard lock(mutex_);
  std::vector<const Slot*> order;
  for (const Slot& slot : slots_) {
    if (!slot.has_expired()) order.push_back(&slot);
  }
  std::sort(order.begin(), order.end(),
            [](const Slot* a, const Slot* b) { return a->last_used > b->last_used; });
  std::vector<Resident> found;
  for (const Slot* slot : order) {
    std::optional<Seconds> left = slot->keep;
    if (const auto expiry = slot->expiry()) left = *expiry - Clock::now();
    found.push_back({slot->served, slot->model.memory(), slot->model.vocabulary(), left});
  }
  return found;
}

std::optional<ModelPool::Resident> ModelPool::resident(const ServedModel& served) const {
  for (const Resident& other : residents()) {
    if (loads_alike(*other.served, served)) return other;
  }
  return std::nullopt;
}

bool ModelPool::can_see(const ServedModel& served) const {
  const std::optional<Resident> loaded = resident(served);
  return loaded ? loaded->vocabulary.can_see() : !served.info.projector.empty();
}

Activity ModelPool::activity() const {
  const std::lock_guard lock(mutex_);
  Activity total = unloaded_;
  total.waiting = static_cast<int>(waiting_.size());
  for (const Slot& slot : slots_) {
    const Activity now = slot.model.activity();
    add_counts(total, now);
    total.running += now.running;
    total.waiting += now.waiting;
    total.pages_in_use += now.pages_in_use;
    if (total.fault.empty() && !slot.retired) total.fault = now.fault;
  }
  if (total.fault.empty() && needs_gpu_) total.fault = device_fault();
  return total;
}

void ModelPool::run() {
  const CancelScope scope([this] { return stopping_.load(); });
  Lock lock(mutex_);
  while (!stopping_) {
    Clock::time_point next = Clock::time_point::max();
    try {
      if (step(lock)) continue;
    } catch (const std::bad_alloc&) {
      next = Clock::now() + kRetryWithoutMemory;
    }
    for (const Slot& slot : slots_) next = std::min(next, slot.expiry().value_or(next));
    changed_.wait_until(lock, next);
  }
}

bool ModelPool::step(Lock& lock) {
  for (const Slot& slot : slots_) {
    if (!slot.has_expired()) continue;
    const char* why = slot.keep == usual_keep() ? "as it was idle" : "as its keep_alive asked";
    unload(lock, slot, slot.retired ? "as its file has changed" : why);
    return true;
  }

  std::vector<Slot*> closing;
  const ServedModel* first_held = nullptr;
  std::vector<ModelHandle> wanted;
  for (const Lease* lease : waiting_) {
    if (std::count(wanted.begin(), wanted.end(), lease->served_) == 0) {
      wanted.push_back(lease->served_);
    }
  }
  for (const ModelHandle& served : wanted) {
    if (Slot* slot = slot_of(*served)) {
      if (std::count(closing.begin(), closing.end(), slot) == 0) settle(*served, slot);
      continue;
    }
    budget_.learn(served->plan, served->options);
    if (first_held != nullptr && !leaves_room(*served, *first_held, closing)) continue;
    Findings& findings = findings_[served->path];
    const std::vector<Slot*> victims = victims_for(*served, findings.crowded_out);
    if (victims.empty()) {
      load(lock, served);
      return true;
    }
    if (!std::exchange(findings.has_tried_other_gpus, true) && may_fit_another_gpu(*served)) {
      const bool was_crowded_out = findings.crowded_out;
      load(lock, served);
      if (findings_.contains(served->path)) findings_[served->path].crowded_out = was_crowded_out;
      return true;
    }
    if (!findings.file_is_sound) {
      // A file that has gone, or whose tokenizer is damaged, must not cost others their place.
      const auto failure = attempt(lock, [&] {
        Vocabulary::load(served->source(), served->options);
        require_same_files(*served);
      });
      findings.file_is_sound = true;
      if (failure) refuse(*served, failure);
      return true;
    }
    const auto is_busy = [](const Slot* slot) { return slot->users > 0; };
    if (std::none_of(victims.begin(), victims.end(), is_busy)) {
      for (Slot* victim : victims) victim->closing = true;
      findings.crowded_out = false;
      unload(lock, *victims.front(), "to make room for " + served->name);
      return true;
    }
    // Later requests may go ahead, but not by using these or their room, or the wait might never
    // end.
    if (first_held == nullptr) first_held = served.get();
    closing.insert(closing.end(), victims.begin(), victims.end());
  }

  for (Slot& slot : slots_) slot.closing = std::count(closing.begin(), closing.end(), &slot) > 0;
  if (waiting_.empty()) findings_.clear();
  return false;
}

std::optional<ModelPool::Seconds> ModelPool::usual_keep() const {
  return limits_.idle_seconds > 0 ? std::optional(Seconds(limits_.idle_seconds)) : std::nullopt;
}

bool ModelPool::has_room(const MemoryPlan& newcomer,
                         const std::vector<const MemoryPlan*>& others) const {
  return (limits_.models <= 0 || std::ssize(others) < limits_.models) &&
         budget_.holds(newcomer, others);
}

bool ModelPool::may_fit_another_gpu(const ServedModel& newcomer) const {
  return gpu_bytes(newcomer.plan) > 0 &&
         (limits_.models <= 0 || std::ssize(slots_) < limits_.models);
}

std::vector<ModelPool::Slot*> ModelPool::victims_for(const ServedModel& newcomer,
                                                     bool at_least_one) {
  std::vector<Slot*> order;
  for (Slot& slot : slots_) order.push_back(&slot);
  // By use alone, two busy models would take turns at closing, and neither would ever be idle.
  const auto worth = [](const Slot* slot) {
    return std::tuple(slot->users > 0, !slot->retired, !slot->closing, slot->last_used);
  };
  std::sort(order.begin(), order.end(),
            [&](const Slot* a, const Slot* b) { return worth(a) > worth(b); });
  // Each that can stay does, from the most worth keeping down.
  std::vector<const MemoryPlan*> staying;
  std::vector<Slot*> victims;
  for (Slot* slot : order) {
    staying.push_back(&slot->model.memory());
    if (has_room(newcomer.plan, staying)) continue;
    staying.pop_back();
    victims.insert(victims.begin(), slot);
  }
  if (at_least_one && victims.empty() && !order.empty()) victims.push_back(order.back());
  return victims;
}

bool ModelPool::leaves_room(const ServedModel& other, const ServedModel& waiter,
                            const std::vector<Slot*>& closing) const {
  std::vector<const MemoryPlan*> staying = {&other.plan};
  for (const Slot& slot : slots_) {
    if (std::count(closing.begin(), closing.end(), &slot) == 0)
      staying.push_back(&slot.model.memory());
  }
  return has_room(waiter.plan, staying);
}

void ModelPool::load(Lock& lock, const ModelHandle& served) {
  LoadOptions options = served->options;
  options.progress = [&](std::string_view task, uint64_t done, uint64_t total) {
    CancelScope::check();
    // Room was made for the version that was planned, and another may need more.
    require_same_files(*served);
    host_.progress(task, done, total);
  };
  // Only this thread removes a slot, so these last.
  std::vector<const MemoryPlan*> others;
  for (const Slot& slot : slots_) others.push_back(&slot.model.memory());
  std::list<Slot> loaded;
  const auto failure = attempt(lock, [&] {
    require_same_files(*served);
    if (!others.empty()) {
      const std::optional<MemoryPlan> plan = plan_now(*served);
      require_same_files(*served);
      if (plan && plan->device != served->plan.device) budget_.learn(*plan, served->options);
      if (!plan || !budget_.holds(*plan, others)) return;
    }
    Model model = host_.load(served->source(), options);
    require_same_files(*served);
    loaded.push_back({.served = served, .model = std::move(model), .keep = usual_keep()});
  });
  needs_gpu_ |= gpu_bytes(loaded.empty() ? served->plan : loaded.front().model.memory()) > 0;
  if (failure) return refuse(*served, failure);
  if (loaded.empty()) {
    findings_[served->path].crowded_out = true;
    return;
  }
  for (Slot& slot : slots_) slot.retired |= share_paths(*slot.served, *served);
  slots_.splice(slots_.end(), loaded);
  settle(*served, &slots_.back());
}

void ModelPool::unload(Lock& lock, const Slot& slot, std::string_view why) {
  add_counts(unloaded_, slot.model.activity());
  std::list<Slot> gone;
  gone.splice(gone.end(), slots_, std::find_if(slots_.begin(), slots_.end(), [&](const Slot& s) {
                return &s == &slot;
              }));
  attempt(lock, [&] {
    const ModelHandle served = gone.front().served;
    gone.clear();
    host_.note(format("unloaded {} {}", served->name, why));
  });
}

ModelPool::Slot* ModelPool::slot_of(const ServedModel& served) {
  for (Slot& slot : slots_) {
    if (!slot.retired && loads_alike(*slot.served, served)) return &slot;
  }
  return nullptr;
}

void ModelPool::refuse(const ServedModel& served, const std::exception_ptr& failure) {
  if (!are_current(served.stamps)) return settle(served, nullptr);
  try {
    std::rethrow_exception(failure);
  } catch (const std::exception& cause) {
    const HttpError error(is_lack_of_memory(cause) ? 503 : 500,
                          format("cannot load {}: {}", served.name, cause_of(cause)));
    if (!stopping_) host_.note(format("suri: warning: {}", error.what()));
    settle(served, nullptr, error);
  }
}

void ModelPool::settle(const ServedModel& served, Slot* slot,
                       const std::optional<HttpError>& failure) {
  findings_.erase(served.path);
  for (auto next = waiting_.begin(); next != waiting_.end();) {
    Lease& lease = **next;
    if (!loads_alike(*lease.served_, served)) {
      ++next;
      continue;
    }
    // First, since waking can throw, and a lease that is settled does not remove itself.
    next = waiting_.erase(next);
    lease.failure_ = failure;
    if (slot != nullptr) grant(lease, *slot);
    lease.settled_ = true;
    lease.wake_();
  }
}

void ModelPool::grant(Lease& lease, Slot& slot) const {
  ++slot.users;
  if (!lease.brief_) {
    ++slot.runners;
    slot.keep = usual_keep();
  }
  lease.slot_ = &slot;
  lease.wait_ = Clock::now() - lease.asked_;
  lease.settled_ = true;
}

}  // namespace suri::server
