#include "engine/engine.h"

#include <cassert>
#include <exception>

#include "base/format.h"

namespace suri {

Engine::Engine(const Program& program, Runner& runner, const Plan& plan, bool causal)
    : program_(program),
      runner_(runner),
      cache_(plan.capacity.pages, plan.idle_pages, program.window,
             [&runner](Pool pool, int from, int to) { runner.copy_page(pool, from, to); }),
      scheduler_(plan, causal, cache_),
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

bool Engine::take_arrivals() {
  if (scheduler_.idle()) publish_activity();
  std::unique_lock lock(mutex_);
  wake_.wait(lock, [&] { return stopping_ || !arrivals_.empty() || !scheduler_.idle(); });
  for (auto& tasks : arrivals_) {
    activity_.waiting += static_cast<int>(tasks.size());
    scheduler_.add(std::move(tasks));
  }
  arrivals_.clear();
  return !stopping_;
}

void Engine::serve() {
  while (take_arrivals()) {
    for (const auto& task : scheduler_.take_cancelled()) task->abandon();
    if (!fault_ && !scheduler_.idle()) {
      try {
        step();
      } catch (const std::exception& error) {
        fault_ = format("the device failed, so the model must be loaded again: {}", error.what());
        publish_activity();  // before any request hears of it
      }
    }
    if (!fault_) continue;
    for (const auto& task : scheduler_.take_all()) task->fail(*fault_);
  }
  for (const auto& task : scheduler_.take_all()) task->abandon();
}

void Engine::step() {
  scheduler_.plan_step(batch_);
  assert(!batch_.tokens.empty());
  publish_activity();
  runner_.run(batch_);
  for (Scheduler::Entry& entry : scheduler_.running()) {
    if (entry.rows == 0) continue;
    cache_.commit(entry.lease,
                  std::span(entry.task->tokens).first(entry.lease.length + entry.rows));
    if (const std::optional<std::string> error = deliver(entry)) {
      scheduler_.retire(entry)->fail(*error);
    } else if (entry.lease.length == std::ssize(entry.task->tokens)) {
      scheduler_.retire(entry)->complete();
    }
  }
}

std::optional<std::string> Engine::deliver(Scheduler::Entry& entry) {
  Task& task = *entry.task;
  const ValueId value = (task.wants_logits ? program_.logits : program_.hidden).value();
  row_.resize(program_.values[value].width);
  for (int i = 0; i < entry.results; ++i, ++task.wanted_begin) {
    runner_.read(value, entry.first_result + i, row_);
    try {
      task.take(row_);
    } catch (const std::exception& error) {
      return error.what();
    } catch (...) {
      return "a callback threw something that is not a std::exception";
    }
  }
  return std::nullopt;
}

}  // namespace suri
