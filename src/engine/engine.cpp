#include "engine/engine.h"

#include <cassert>
#include <exception>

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
  const std::lock_guard lock(mutex_);
  activity_ = scheduler_.activity();
}

void Engine::serve() {
  for (bool stopping = false; !stopping;) {
    {
      std::unique_lock lock(mutex_);
      activity_ = scheduler_.activity();
      wake_.wait(lock, [&] { return stopping_ || !arrivals_.empty() || !scheduler_.idle(); });
      for (auto& tasks : arrivals_) scheduler_.add(std::move(tasks));
      arrivals_.clear();
      activity_ = scheduler_.activity();
      stopping = stopping_;
    }
    scheduler_.abandon(stopping);
    if (scheduler_.idle()) continue;
    try {
      step();
    } catch (const std::exception& error) {  // the device failed, which spoils the whole step
      for (Scheduler::Entry& entry : scheduler_.running()) {
        if (entry.task) scheduler_.retire(entry)->fail(error.what());
      }
    }
  }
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
    try {
      deliver(entry);
    } catch (const std::exception& error) {
      scheduler_.retire(entry)->fail(error.what());
      continue;
    }
    if (entry.lease.length == std::ssize(entry.task->tokens)) scheduler_.retire(entry)->complete();
  }
}

void Engine::deliver(Scheduler::Entry& entry) {
  Task& task = *entry.task;
  const ValueId value = (task.wants_logits ? program_.logits : program_.hidden).value();
  row_.resize(program_.values[value].width);
  for (int i = 0; i < entry.results; ++i, ++task.wanted_begin) {
    runner_.read(value, entry.first_result + i, row_);
    task.take(row_);
  }
}

}  // namespace suri
