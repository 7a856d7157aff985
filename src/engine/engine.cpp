#include "engine/engine.h"

#include <algorithm>
#include <functional>

#include "base/format.h"
#include "base/log.h"
#include "base/os/process.h"
#include "engine/error_in.h"
#include "engine/feeding.h"

namespace suri {

Engine::Engine(const Program& program, Runner& runner, const Plan& plan, bool causal,
               std::unique_ptr<Guesser> guesser, std::unique_ptr<PictureStore> pictures,
               const std::optional<DiskCache::Settings>& disk)
    : program_(program),
      runner_(runner),
      results_(program, runner),
      causal_(causal),
      guesser_(std::move(guesser)),
      steps_at_once_(guesser_ && guesser_->reads_last_step() ? 1 : runner.steps_at_once()),
      pictures_(std::move(pictures)),
      cache_(program, plan, std::bind_front(&Runner::copy_page, &runner),
             std::bind_front(&Runner::hold_pages, &runner)),
      disk_(disk ? std::make_unique<DiskCache>(*disk, program, runner, cache_) : nullptr),
      scheduler_(plan, causal, cache_, runner.row_cost(), disk_.get(), steps_at_once_),
      thread_([this] { serve(); }) {}

Engine::~Engine() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Engine::submit(std::vector<std::unique_ptr<Task>> tasks) {
  {
    const std::lock_guard lock(mutex_);
    arrivals_.push_back(std::move(tasks));
  }
  wake_.notify_one();
}

Activity Engine::activity() const {
  const std::lock_guard lock(mutex_);
  Activity now = activity_;
  for (const auto& tasks : arrivals_) now.waiting += static_cast<int>(tasks.size());
  return now;
}

void Engine::publish_activity() {
  Activity now = scheduler_.activity();
  now.fault = fault_.value_or("");
  const std::lock_guard lock(mutex_);
  activity_ = std::move(now);
}

std::unique_ptr<Task> Engine::retire(Scheduler::Entry& entry) {
  std::unique_ptr<Task> task = scheduler_.retire(entry);
  publish_activity();
  return task;
}

void Engine::end_tasks(const std::vector<std::unique_ptr<Task>>& taken,
                       const std::optional<std::string>& error) {
  if (taken.empty()) return;
  publish_activity();
  for (const auto& task : taken) {
    if (error) {
      task->fail(*error);
    } else {
      task->abandon();
    }
  }
}

bool Engine::has_work() const {
  return !scheduler_.idle() || (disk_ && !fault_ && disk_->is_busy());
}

bool Engine::take_arrivals() {
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return stopping_ || !arrivals_.empty() || has_work(); });
  for (auto& tasks : arrivals_) {
    activity_.waiting += static_cast<int>(tasks.size());
    scheduler_.add(std::move(tasks));
  }
  arrivals_.clear();
  return !stopping_;
}

void Engine::serve() {
  while (take_arrivals()) {
    end_tasks(scheduler_.take_cancelled(), std::nullopt);
    if (!fault_ && has_work()) {
      if (const std::optional<std::string> error = error_in([&] { step(); })) {
        fault_ = format("the model must be loaded again: {}", *error);
        publish_activity();  // even if no request is left to fail
      }
    }
    if (fault_) end_tasks(scheduler_.take_all(), fault_);
  }
  if (!fault_) fault_ = error_in([&] { finish_steps(); });
  end_tasks(scheduler_.take_all(), std::nullopt);
  if (!disk_ || fault_) return;
  if (const auto error = error_in([&] { disk_->finish(); })) {
    warn("prompts cannot be saved: {}", *error);
  }
}

Scheduler::Load Engine::plan_step() {
  scheduler_.drop_retired();
  pacer_.choose(scheduler_.running());
  const Scheduler::Load load = scheduler_.plan_step();
  if (load.rows > 0 || !under_way_.empty()) return load;
  // Those that sit out hold the pages that the others wait for.
  for (Scheduler::Entry& entry : scheduler_.running()) entry.sits_out = false;
  return scheduler_.plan_step();
}

void Engine::work_on_pictures() {
  pictures_->provide(scheduler_.running());
  for (Scheduler::Entry& entry : scheduler_.running()) {
    if (!entry.task || entry.is_under_way()) continue;
    if (const auto error = picture_error(*entry.task)) retire(entry)->fail(*error);
  }
  if (!pictures_->is_busy()) {
    pictures_lead_ = 0;
    return;
  }
  for (const Scheduler::Entry& entry : scheduler_.running()) {
    if (entry.task) entry.task->report();
  }
  Stopwatch watch;
  while (pictures_lead_ <= 0) {
    if (pictures_->advance()) {
      pictures_lead_ += watch.lap();
    } else {
      pictures_lead_ = 0;
      return;
    }
  }
}

void Engine::step() {
  if (disk_) disk_->advance();
  if (pictures_) work_on_pictures();
  Stopwatch watch;
  while (std::ssize(under_way_) < steps_at_once_ && start_step()) {
  }
  if (!under_way_.empty()) return finish_step(watch);
  if (const auto taken = scheduler_.take_oversized(); !taken.empty()) {
    return end_tasks(taken, cache_.shortage());
  }
  // All that run are waiting for pictures, or for the disk.
  publish_activity();
  pictures_lead_ = 0;
  if (pictures_) pictures_->wait_briefly();
  if (disk_ && !(pictures_ && pictures_->is_busy())) disk_->wait_briefly();
}

bool Engine::start_step() {
  const Scheduler::Load load = plan_step();
  if (load.rows == 0) return false;
  if (guesser_) guesser_->guess(scheduler_.running(), load);
  scheduler_.fill(batch_, guesser_ && guesser_->reads_every_hidden_state());
  feed(program_, scheduler_.running(), batch_);
  under_way_.push_back(
      {scheduler_.set_under_way(), batch_.rows(RowSet::kept), batch_.rows(RowSet::scored)});
  publish_activity();
  runner_.run(batch_);
  return true;
}

void Engine::finish_steps() {
  Stopwatch watch;
  while (!under_way_.empty()) finish_step(watch);
}

void Engine::finish_step(Stopwatch& watch) {
  // Waking a reader takes a system call, so where a device works by itself, that is done meanwhile.
  const bool reports_late = runner_.runs_in_background();
  if (reports_late) {
    for (const Scheduler::Entry& entry : scheduler_.running()) entry.task->report();
  }
  runner_.wait();  // a task that wants no result must not end before its rows are computed
  const double model_seconds = watch.lap();
  results_.reset();
  for (Scheduler::Entry& entry : scheduler_.running()) {
    if (entry.step != under_way_.front().number) continue;
    entry.step = 0;
    const double started = os::thread_seconds();
    const std::optional<std::string> error = deliver(entry);
    pacer_.charge(entry, os::thread_seconds() - started);
    if (error) {
      retire(entry)->fail(*error);
    } else if (cache_.settle(entry.lease)) {
      if (entry.task->wants_shift()) {
        scheduler_.shift(entry);
      } else {
        retire(entry)->complete();
      }
    } else {
      if (disk_) disk_->note(entry.lease, false);
      if (const std::shared_ptr<Chore> chore = entry.task->chore()) {
        chores_.add(chore, entry.task->chore_seconds());
      }
      if (!reports_late) entry.task->report();
    }
  }
  under_way_.pop_front();
  pacer_.end_step(model_seconds);
  pictures_lead_ -= model_seconds;
}

std::optional<std::string> Engine::deliver(Scheduler::Entry& entry) {
  Task& task = *entry.task;
  task.note_computed(entry.lease.computed());
  task.guessed.made += static_cast<int>(entry.guesses.size());
  size_t length = task.tokens.size();
  int result = entry.first_result;
  for (int i = 0; i < entry.results; ++i) {
    if (auto error = deliver_row(entry, result++)) return error;
  }
  // A guess's row counts only if the task, choosing as it always does, has added that very token.
  for (const Token guess : entry.guesses) {
    if (task.tokens.size() != ++length || task.tokens.back() != guess) break;
    ++task.guessed.right;
    if (auto error = deliver_row(entry, result++)) return error;
  }
  return std::nullopt;
}

std::optional<std::string> Engine::deliver_row(const Scheduler::Entry& entry, int result) {
  Task& task = *entry.task;
  const bool scores_tokens = task.wants_logits && causal_;
  bool is_taken = false;
  if (Shortlist* shortlist = scores_tokens ? results_.shortlist(result) : nullptr) {
    if (auto error = error_in([&] { is_taken = task.try_take(*shortlist); })) return error;
  }
  if (!is_taken) {
    // Short rows are fetched for all tasks at once; but others' logits may never be needed whole.
    const RowSet set = task.wants_logits ? RowSet::scored : RowSet::kept;
    const StepUnderWay& step = under_way_.front();
    const int all = task.wants_logits ? step.scored_rows : step.kept_rows;
    const std::span<float> row =
        results_.whole_row(set, result, scores_tokens ? entry.first_result + entry.results : all);
    if (auto error = error_in([&] { task.take(row); })) return error;
  }
  if (const auto length = static_cast<int>(task.tokens.size()); length <= task.wanted_begin) {
    task.wanted_begin = length - 1;  // it has gone back
    task.wanted_end = length;
  } else {
    ++task.wanted_begin;
  }
  return std::nullopt;
}

}  // namespace suri
