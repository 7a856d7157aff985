#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "server/http/access.h"
#include "server/http/allowance.h"
#include "server/http/field.h"
#include "server/http/http.h"
#include "server/models/model_pool.h"
#include "server/models/pulls.h"
#include "server/protocols/image_reader.h"
#include "server/protocols/jobs.h"
#include "server/protocols/metrics.h"
#include "suri/model.h"

namespace suri::server {

/// Log-probabilities that one reply may hold, and that all replies in progress may.
constexpr int64_t kMaxLogprobsPerReply = 1'000'000;
constexpr int64_t kMaxLogprobsInFlight = 64 * kMaxLogprobsPerReply;

/// For the prompts, grammars and phrases of all generations that are running or waiting.
constexpr int64_t kMaxPreparedBytes = int64_t{256} << 20;

/// The log-probabilities that `request` reports for a prompt of this length, alternatives included.
int64_t count_prompt_logprobs(const Request& request, size_t length, const Vocabulary& vocabulary);

/// Whether the library refused an input to embed or rank because it is longer than the context.
bool is_input_too_long(const Error& error);

/// The settings of a request that names none: the command line's, over those of the model's file.
using RequestDefaults = std::function<Request(const ModelInfo&)>;

/// What a route that needs no loaded model has to work with.
struct Inquiry {
  const HttpRequest& request;
  /// Absent if the request has none.
  const Field& body;
  /// The name that the request gives its model, if any.
  const std::string& wanted;
  /// See `Access::client`. Empty for an open route's request that has no key.
  const std::string& client;
  const RequestDefaults& defaults;
  const Access& access;
  ModelCatalog& catalog;
  ModelPool& pool;
  const Metrics& metrics;
  Jobs& jobs;
  Pulls& pulls;
  const Wake& wake;
};

/// What any other route has. Its members, but for the first three, outlive the route's responder.
struct Call {
  const HttpRequest& request;
  const Field& body;
  ImageReader& images;
  /// See `Access::client`.
  const std::string& client;
  Model& model;
  /// The settings of a request that names none.
  const Request& defaults;
  const std::string& model_name;
  /// The pooling of a request that names none, if it is not the model's own.
  std::optional<Pooling> pooling;
  /// See `ServerOptions`.
  bool truncates_inputs;
  /// A responder notes each of its generations in these two as it finishes.
  Metrics& metrics;
  RequestRecord& record;
  Allowance& logprobs_in_flight;
  Allowance& prepared_bytes;
  /// Keeps `model` loaded.
  ModelPool::Lease& lease;
  /// Null unless the route generates.
  Job* job;
  Wake wake;

  /// These start work that wakes the responder. Generating refuses a prompt that fills the context,
  /// keeps within the limits on log-probabilities and memory, and uses the client's own cache. All
  /// apply the adapters that the request chooses.
  Generation generate(Request wanted) const;
  std::vector<Generation> generate_all(Request wanted, Fanout fanout) const;
  PendingEmbeddings embed(EmbeddingRequest wanted) const;
  PendingEmbeddings rerank(RerankRequest wanted) const;
};

using Route = std::unique_ptr<Responder> (*)(const Call& call);
using InquiryRoute = std::unique_ptr<Responder> (*)(const Inquiry& inquiry);

}  // namespace suri::server
