#pragma once

#include <mutex>
#include <optional>

#include "formats/gguf.h"
#include "suri/model.h"
#include "text/chat_template.h"
#include "text/tokenizer.h"

namespace suri {

struct Vocabulary::State {
  explicit State(const Gguf& file);

  /// Parsed on first use, so that a broken template does not stop raw completion.
  const ChatTemplate& chat_template() const;

  Tokenizer tokenizer;
  std::optional<std::string> template_source;

 private:
  mutable std::mutex mutex_;
  mutable std::optional<ChatTemplate> chat_template_;
};

}  // namespace suri
