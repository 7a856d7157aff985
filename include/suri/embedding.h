#pragma once

#include <memory>
#include <vector>

#include "suri/embedding_request.h"

#pragma GCC visibility push(default)
namespace suri {

class EmbeddingResults;

/// Embeddings that are being computed. Destroying this cancels them.
class PendingEmbeddings {
 public:
  explicit PendingEmbeddings(std::shared_ptr<EmbeddingResults> results);
  PendingEmbeddings(PendingEmbeddings&& other) noexcept = default;
  PendingEmbeddings& operator=(PendingEmbeddings&& other) noexcept;
  ~PendingEmbeddings();

  bool ready() const;
  /// Waits, and takes one result for each input, in order. Throws if any of them failed.
  std::vector<Embedding> get();

 private:
  std::shared_ptr<EmbeddingResults> results_;
};

}  // namespace suri
#pragma GCC visibility pop
