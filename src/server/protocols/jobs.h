#pragma once

#include <atomic>
#include <chrono>
#include <deque>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>

#include "server/http/field.h"
#include "server/http/http.h"

/// The generations in progress, which Kobold's clients read and abort through other requests.
namespace suri::server {

/// All that tells whose a generation is.
struct Claim {
  Claim(const HttpRequest& request, const Field& body);

  /// The request's address and credentials.
  std::string client;
  /// Its `genkey`, which may be empty.
  std::string key;

  bool operator==(const Claim&) const = default;
};

/// What a client may read of its generation. It is defined by the protocol that writes it.
struct Transcript;

class Jobs;

/// One request that generates, from its arrival until its response ends.
class Job {
 public:
  Job(Jobs& jobs, Claim claim, bool abortable, Wake wake);
  Job(const Job&) = delete;
  Job& operator=(const Job&) = delete;
  ~Job();

  const std::string& key() const { return claim_.key; }
  bool aborted() const { return aborted_; }
  /// Lets the job's client find `transcript`, and with a key for a while after the job ends.
  /// For `api_key`, see `Access::client`.
  void publish(std::shared_ptr<Transcript> transcript, const std::string& api_key);

 private:
  friend class Jobs;

  Jobs& jobs_;
  std::list<Job*>::iterator place_;
  Claim claim_;
  bool abortable_;
  Wake wake_;
  std::shared_ptr<Transcript> transcript_;
  std::string api_key_;
  /// Until then, a request with no key may be meant for another job that has just ended.
  std::chrono::steady_clock::time_point ambiguous_until_;
  std::atomic<bool> aborted_ = false;
};

/// A claim reaches a job only if it cannot mean any other. Safe to use from any thread.
class Jobs {
 public:
  /// False if the claim reaches no job that can be aborted.
  bool abort(const Claim& claim);
  /// Null if there is none for this claim.
  std::shared_ptr<Transcript> transcript(const Claim& claim) const;

 private:
  friend class Job;

  /// Null unless just one job may be meant.
  Job* find(const Claim& claim) const;

  mutable std::mutex mutex_;
  std::list<Job*> running_;
  /// The newest first. Each API key has its own list, so that none can push out another's.
  std::map<std::string, std::deque<std::pair<Claim, std::shared_ptr<Transcript>>>> finished_;
};

}  // namespace suri::server
