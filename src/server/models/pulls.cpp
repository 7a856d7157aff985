#include "server/models/pulls.h"

#include <chrono>
#include <utility>

#include "base/format.h"
#include "server/http/error_body.h"
#include "suri/model.h"

namespace suri::server {

Pull::State Pull::state() const {
  const std::lock_guard lock(mutex_);
  return state_;
}

void Pull::abandon() {
  const std::lock_guard lock(mutex_);
  is_abandoned_ = true;
}

void Pull::publish(State state) {
  const std::lock_guard lock(mutex_);
  state_ = std::move(state);
  if (!is_abandoned_) wake_();
}

void Pull::run(const std::string& source, LoadOptions options) {
  using Clock = std::chrono::steady_clock;
  constexpr std::chrono::milliseconds kReportInterval{100};
  const CancelScope scope([this] { return is_abandoned_.load(); });
  State now;
  Clock::time_point next_report;
  options.progress = [&](std::string_view task, uint64_t done, uint64_t total) {
    CancelScope::check();
    if (done < total && Clock::now() < next_report) return;
    next_report = Clock::now() + kReportInterval;
    now = {std::string(task), done, total};
    publish(now);
  };
  try {
    pull_for(source, options);
  } catch (const std::exception& error) {
    now.failure = cause_of(error);
  }
  now.has_ended = true;
  publish(now);
}

std::shared_ptr<Pull> Pulls::start(const std::string& source, const LoadOptions& options,
                                   Wake wake) {
  constexpr size_t kMostPulls = 4;
  const std::lock_guard lock(mutex_);
  running_.remove_if([](const Running& each) { return each.pull->state().has_ended; });
  if (running_.size() >= kMostPulls)
    throw HttpError(503, format("the server is busy with {} pulls; try again later", kMostPulls));
  const auto pull = std::make_shared<Pull>(std::move(wake));
  running_.push_back({pull, os::Thread([=] { pull->run(source, options); })});
  return pull;
}

}  // namespace suri::server
