#pragma once

#include <memory>
#include <vector>

#include "engine/channel.h"
#include "engine/sequence_limits.h"
#include "engine/task.h"
#include "models/network.h"
#include "text/tokenizer.h"

namespace suri {

/// Turns a request into one task for each input. They fill in `results`. Throws if any input is
/// invalid.
struct EmbeddingTasks {
  const Network& network;
  const Tokenizer& tokenizer;
  const Limits& limits;
  std::shared_ptr<EmbeddingResults> results;

  std::vector<std::unique_ptr<Task>> make(const EmbeddingRequest& request) const;
  std::vector<std::unique_ptr<Task>> make(const RerankRequest& request) const;
};

}  // namespace suri
