#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>

#include "server/allowance.h"
#include "server/http.h"
#include "server/metrics.h"
#include "suri/model.h"

namespace suri::server {

/// Log-probabilities that one reply may hold, and that all replies in progress may.
constexpr int64_t kMaxLogprobsPerReply = 1'000'000;
constexpr int64_t kMaxLogprobsInFlight = 64 * kMaxLogprobsPerReply;

/// What a route has to work with. Its members, but for `request`, outlive every responder.
struct Call {
  const HttpRequest& request;
  Model& model;
  /// The settings of a request that names none.
  const Request& defaults;
  /// The alias, or the stem of the model's file.
  const std::string& model_name;
  /// The pooling of a request that names none, if it is not the model's own.
  std::optional<Pooling> pooling;
  /// A responder records each of its generations here as it finishes.
  Metrics& metrics;
  Allowance& logprobs_in_flight;
  Wake wake;

  /// These three start work that wakes the responder. `generate` refuses a prompt that fills the
  /// context, and keeps a reply within the limits on log-probabilities.
  Generation generate(Request wanted) const;
  PendingEmbeddings embed(const EmbeddingRequest& wanted) const;
  PendingEmbeddings rerank(const RerankRequest& wanted) const;
};

using Route = std::unique_ptr<Responder> (*)(const Call& call);

}  // namespace suri::server
