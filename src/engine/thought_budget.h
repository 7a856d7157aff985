#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "suri/token.h"
#include "text/chat/thought_reader.h"
#include "text/tokenizer.h"

namespace suri {

/// Ends a reply's reasoning once it has had its tokens, by having the model write the thought's
/// closer. Until then it changes nothing. It is small, so that a reply can keep copies to go back
/// to.
class ThoughtBudget {
 public:
  /// The syntax must have a budget.
  ThoughtBudget(const std::shared_ptr<const chat::ReplySyntax>& syntax, const Tokenizer& tokenizer);

  /// The token that must come next, if any must.
  std::optional<Token> due() const;
  /// Takes each token of the reply, with its text.
  void add(Token token, std::string_view text, bool ends_in_a_character);

 private:
  struct Closings {
    std::vector<Token> first;
    /// For a model that begins another thought. It opens the answer too.
    std::vector<Token> later;
  };

  const std::vector<Token>& closing() const {
    return has_closed_ ? closings_->later : closings_->first;
  }

  std::shared_ptr<const Closings> closings_;
  chat::ThoughtReader reader_;
  /// Negative once the budget is overspent.
  int left_;
  size_t written_ = 0;
  bool is_in_a_character_ = false;
  bool has_closed_ = false;
  bool has_just_closed_ = false;
};

}  // namespace suri
