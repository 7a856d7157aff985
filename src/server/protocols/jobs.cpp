#include "server/protocols/jobs.h"

#include <utility>

#include "base/format.h"

namespace suri::server {
namespace {

/// How long an abort may lag behind the end of the generation that it was meant for.
constexpr std::chrono::seconds kAbortLag{2};
constexpr size_t kFinishedJobsKept = 32;

}  // namespace

Claim::Claim(const HttpRequest& request, const Field& body)
    : client(format("{}\n{}\n{}\n{}", request.client_address, request.header("x-forwarded-for"),
                    request.header("authorization"), request.header("x-api-key"))) {
  const Field genkey = body["genkey"];
  if (genkey) key = genkey.is_text() ? std::string(genkey.text()) : genkey.json_text();
}

Job::Job(Jobs& jobs, Claim claim, bool abortable, Wake wake)
    : jobs_(jobs), claim_(std::move(claim)), abortable_(abortable), wake_(std::move(wake)) {
  const std::lock_guard lock(jobs_.mutex_);
  place_ = jobs_.running_.insert(jobs_.running_.end(), this);
  for (auto& [api_key, finished] : jobs_.finished_) {
    std::erase_if(finished, [this](const auto& old) { return old.first == claim_; });
  }
}

Job::~Job() {
  const std::lock_guard lock(jobs_.mutex_);
  jobs_.running_.erase(place_);
  for (Job* other : jobs_.running_) {
    // An aborted job has had its abort.
    if (aborted_ || other->claim_.client != claim_.client) continue;
    other->ambiguous_until_ = std::chrono::steady_clock::now() + kAbortLag;
  }
  if (claim_.key.empty() || !transcript_) return;
  auto& finished = jobs_.finished_[api_key_];
  finished.emplace_front(std::move(claim_), std::move(transcript_));
  if (finished.size() > kFinishedJobsKept) finished.pop_back();
}

void Job::publish(std::shared_ptr<Transcript> transcript, const std::string& api_key) {
  const std::lock_guard lock(jobs_.mutex_);
  transcript_ = std::move(transcript);
  api_key_ = api_key;
}

bool Jobs::abort(const Claim& claim) {
  const std::lock_guard lock(mutex_);
  Job* job = find(claim);
  if (job == nullptr || !job->abortable_) return false;
  job->aborted_ = true;
  job->wake_();
  return true;
}

std::shared_ptr<Transcript> Jobs::transcript(const Claim& claim) const {
  const std::lock_guard lock(mutex_);
  if (const Job* job = find(claim)) return job->transcript_;
  for (const auto& [api_key, finished] : finished_) {
    for (const auto& [owner, transcript] : finished) {
      if (owner == claim) return transcript;
    }
  }
  return nullptr;
}

Job* Jobs::find(const Claim& claim) const {
  Job* found = nullptr;
  for (Job* job : running_) {
    // With no key, any job of that client may be the one that is meant.
    if (claim.key.empty() ? job->claim_.client != claim.client : job->claim_ != claim) continue;
    if (found != nullptr) return nullptr;
    found = job;
  }
  if (found == nullptr || !claim.key.empty()) return found;
  const bool ambiguous = std::chrono::steady_clock::now() < found->ambiguous_until_;
  return found->claim_.key.empty() && !ambiguous ? found : nullptr;
}

}  // namespace suri::server
