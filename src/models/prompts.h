#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "formats/metadata.h"

namespace suri {

/// The texts that an embedding model wants before its inputs, such as "query: ".
class EmbeddingPrompts {
 public:
  EmbeddingPrompts() = default;
  explicit EmbeddingPrompts(const Metadata& metadata);

  /// With no name, the default prompt, which may be empty. An empty name gives an empty prompt.
  /// Throws for a name that the model lacks.
  std::string_view find(const std::optional<std::string>& name) const;
  /// Whether the prompt's tokens count in the pooled vector.
  bool are_pooled() const { return are_pooled_; }

 private:
  std::map<std::string, std::string> by_name_;
  std::string default_name_;
  bool are_pooled_ = true;
};

/// The text around a query and a document, for a reranker that reads them as a chat.
struct RerankTemplate {
  static constexpr std::string_view kKey = "tokenizer.chat_template.rerank";

  /// Nothing if the file has none. Throws unless it has "{query}" and "{document}" once each.
  static std::optional<RerankTemplate> read(const Metadata& metadata);

  std::string before;
  std::string between;
  std::string after;
  bool has_query_first = true;
};

}  // namespace suri
