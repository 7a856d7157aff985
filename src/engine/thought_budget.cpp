#include "engine/thought_budget.h"

#include "text/chat/json_scanner.h"

namespace suri {
namespace {

/// Tokens beyond the budget, in which to finish a character or a closer that has been begun.
constexpr int kThoughtGrace = 16;

}  // namespace

ThoughtBudget::ThoughtBudget(const std::shared_ptr<const chat::ReplySyntax>& syntax,
                             const Tokenizer& tokenizer)
    : reader_(syntax), left_(syntax->thought_budget) {
  const chat::ReplyFormat& format = syntax->format;
  std::string closer = chat::spell(format.thought.closer);
  closer.erase(closer.find_last_not_of(chat::kSpaces) + 1);
  const std::string opener =
      format.answer_openers.empty() ? "" : chat::spell(format.answer_openers[0]);
  closings_ = std::make_shared<Closings>(
      Closings{tokenizer.encode(closer, {.add_special = false, .parse_special = true}),
               tokenizer.encode(closer + opener, {.add_special = false, .parse_special = true})});
}

std::optional<Token> ThoughtBudget::due() const {
  if (written_ == 0) {
    // The reader may need one more byte to see that the closer is whole.
    if (left_ > 0 || !reader_.is_thinking() || has_just_closed_ || closing().empty()) return {};
    if ((reader_.is_holding() || is_in_a_character_) && left_ > -kThoughtGrace) return {};
  }
  return closing()[written_];
}

void ThoughtBudget::add(Token token, std::string_view text, bool ends_in_a_character) {
  const bool is_forced = due() == token;
  if (!is_forced && reader_.is_thinking()) --left_;
  written_ = is_forced ? written_ + 1 : 0;
  has_just_closed_ = is_forced && written_ == closing().size();
  if (has_just_closed_) {
    written_ = 0;
    has_closed_ = true;
  }
  is_in_a_character_ = ends_in_a_character;
  reader_.push(text);
}

}  // namespace suri
