#pragma once

#include <optional>
#include <vector>

#include "formats/metadata.h"
#include "suri/conversation.h"
#include "text/tokenizer.h"

namespace suri::chat {

/// A model's fill-in-the-middle tokens.
struct InfillTokens {
  /// Reads the file's keys, and looks for well-known texts where it has none.
  InfillTokens(const Metadata& metadata, const Tokenizer& tokenizer);

  std::optional<Token> prefix;
  std::optional<Token> suffix;
  std::optional<Token> middle;
  /// These begin a repository and each of its files.
  std::optional<Token> repository;
  std::optional<Token> file;
};

/// Throws `Error` if the model lacks a prefix, suffix or middle token.
std::vector<Token> infill_prompt(const InfillRequest& request, const InfillTokens& special,
                                 const Tokenizer& tokenizer);

}  // namespace suri::chat
