#include "sampling/grammar/gbnf.h"

#include <algorithm>
#include <unordered_map>

#include "base/error.h"
#include "sampling/grammar/cursor.h"

namespace suri::grammar {
namespace {

using Piece = GrammarBuilder::Piece;

constexpr int kMaxNesting = 100;

bool is_name_character(char32_t c) { return is_letter(c) || is_digit(c) || c == '-' || c == '_'; }

std::string quoted(std::u32string_view text) {
  return "'" + printable(encode_utf8(text.substr(0, 80))) + "'";
}

std::u32string normalised(std::string_view bytes) {
  if (bytes.size() > kMaxGbnfBytes) {
    fail("the grammar is larger than {}", format_bytes(kMaxGbnfBytes));
  }
  const std::optional<std::u32string> decoded = decode_utf8(bytes);
  if (!decoded) fail("the grammar is not UTF-8 text; save it as UTF-8");
  std::u32string text;
  char32_t previous = 0;
  for (const char32_t c : std::u32string_view(*decoded).substr(decoded->starts_with(0xFEFF))) {
    if (c != '\n' || previous != '\r') text += c == '\r' ? U'\n' : c;
    previous = c;
  }
  return text;
}

class GbnfParser : Cursor {
 public:
  GbnfParser(std::u32string_view text, const TokenIndex& tokens) : Cursor(text), tokens_(tokens) {
    for (skip_space(); peek() != kNoCharacter;) definition();
    for (const Name& name : names_) {
      if (!name.defined) refuse(name.position, "the rule " + quoted(name.text) + " is not defined");
    }
  }

  std::vector<std::string> endless_rules() && {
    builder_.define(Grammar::kTop, builder_.nothing());
    const std::vector<bool> ends = builder_.rules_that_end();
    std::vector<std::string> endless;
    for (const Name& name : names_) {
      if (!ends[name.rule]) endless.push_back(encode_utf8(name.text));
    }
    return endless;
  }

  Grammar grammar() && {
    if (!index_.contains(U"root")) fail("the grammar has no rule named 'root'");
    builder_.define(Grammar::kTop, builder_.call(find(U"root").rule));
    const std::vector<bool> ends = builder_.rules_that_end();
    // Backwards, since a rule tends to come after those that fail because of it.
    for (size_t i = names_.size(); i-- > 0;) {
      if (ends[names_[i].rule]) continue;
      refuse(names_[i].position, "the rule " + quoted(names_[i].text) + " can never end");
    }
    return std::move(builder_).finish();
  }

 private:
  struct Name {
    std::u32string_view text;
    RuleId rule;
    /// Of the definition, or else of the first use.
    size_t position;
    bool defined = false;
  };

  [[noreturn]] void refuse(size_t position, const std::string& cause) const {
    fail("grammar line {}: {}", 1 + std::count(text_.begin(), text_.begin() + position, '\n'),
         cause);
  }

  [[noreturn]] void expected(std::string_view what) const {
    refuse(at_, format("expected {}, but found {}", what,
                       peek() == kNoCharacter ? "the end" : quoted(text_.substr(at_, 1))));
  }

  void skip_space() {
    while (peek() == ' ' || peek() == '\t' || peek() == '\n' || peek() == '#') {
      at_ = peek() == '#' ? std::min(text_.find('\n', at_), text_.size()) : at_ + 1;
    }
  }

  /// Takes `word` and the space after it.
  bool take_symbol(std::u32string_view word) {
    if (!take(word)) return false;
    skip_space();
    return true;
  }

  std::u32string_view name() {
    const size_t start = at_;
    while (is_name_character(peek())) ++at_;
    return text_.substr(start, at_ - start);
  }

  Name& find(std::u32string_view text) {
    const auto [found, is_new] = index_.try_emplace(text, names_.size());
    if (is_new) names_.push_back({text, builder_.declare(), at_});
    return names_[found->second];
  }

  void definition() {
    if (!is_name_character(peek())) expected("a rule's name");
    Name& head = find(name());
    if (head.defined) refuse(at_, "the rule " + quoted(head.text) + " is defined twice");
    head.defined = true;
    head.position = at_;
    const RuleId rule = head.rule;
    skip_space();
    if (!take_symbol(U"::=")) expected("'::='");
    builder_.define(rule, alternatives(0));
  }

  /// A rule runs on over any number of lines, until the next one starts.
  bool at_definition() {
    const size_t start = at_;
    const bool named = !name().empty();
    skip_space();
    const bool found = named && take(U"::=");
    at_ = start;
    return found;
  }

  Piece alternatives(int depth) {
    if (depth > kMaxNesting) refuse(at_, format("groups nest more than {} deep", kMaxNesting));
    Piece piece = sequence(depth);
    while (take_symbol(U"|")) piece = builder_.either(piece, sequence(depth));
    return piece;
  }

  Piece sequence(int depth) {
    Piece piece = builder_.nothing();
    while (peek() != kNoCharacter && peek() != '|' && peek() != ')' && !at_definition()) {
      piece = builder_.sequence(piece, with_repetitions(element(depth)));
    }
    return piece;
  }

  Piece element(int depth) {
    if (take(U"\"")) return literal();
    if (take(U"@\"[\"")) return builder_.marked_byte('[');
    if (take(U"@\",\"")) return builder_.marked_byte(',');
    if (take(U"@\"]\"")) return builder_.marked_byte(']');
    if (take(U"[")) return character_class();
    if (take(U".")) return builder_.character(CharacterSet::all());
    if (take(U"<")) return builder_.token(token(), false);
    if (take(U"!<")) return builder_.token(token(), true);
    if (is_name_character(peek())) return builder_.call(find(name()).rule);
    const size_t start = at_;
    if (!take_symbol(U"(")) expected("a literal, a class, a group or a rule's name");
    const Piece group = alternatives(depth + 1);
    if (!take(U")")) refuse(start, "'(' is not closed");
    return group;
  }

  Piece with_repetitions(Piece piece) {
    for (skip_space();;) {
      uint32_t least = 0;
      uint32_t most = kUnbounded;
      if (take_symbol(U"+")) {
        least = 1;
      } else if (take_symbol(U"?")) {
        most = 1;
      } else if (take_symbol(U"{")) {
        if (peek() != ',') most = least = number();
        if (take_symbol(U",")) most = peek() == '}' ? kUnbounded : number();
        if (least > most) refuse(at_, format("{{{},{}}} is backwards", least, most));
        if (!take_symbol(U"}")) expected("'}'");
      } else if (!take_symbol(U"*")) {
        return piece;
      }
      piece = builder_.repeat(piece, least, most);
    }
  }

  uint32_t number() {
    if (!is_digit(peek())) expected("a number");
    uint64_t value = 0;
    while (is_digit(peek())) {
      value = value * 10 + (text_[at_++] - '0');
      if (value > kMaxCount) refuse(at_, format("a number is larger than {}", kMaxCount));
    }
    skip_space();
    return value;
  }

  /// One character, perhaps escaped, of the literal or class that opened at `start`.
  char32_t character(size_t start) {
    const bool escaped = take(U"\\");
    if (peek() == kNoCharacter) refuse(start, quoted(text_.substr(start, 1)) + " is not closed");
    const char32_t c = text_[at_++];
    if (!escaped || !(is_letter(c) || is_digit(c))) return c;
    if (c == 'n') return '\n';
    if (c == 'r') return '\r';
    if (c == 't') return '\t';
    const size_t length = c == 'x' ? 2 : c == 'u' ? 4 : c == 'U' ? 8 : 0;
    if (const auto value = take_hex(length)) return *value;
    refuse(at_, quoted(text_.substr(at_ - 2, length + 2)) + " is not a valid escape");
  }

  Piece literal() {
    const size_t start = at_ - 1;
    std::u32string text;
    while (!take(U"\"")) {
      text += character(start);
      if (is_surrogate(text.back())) refuse(at_, "a surrogate is not a character; use \\U");
    }
    return builder_.bytes(encode_utf8(text));
  }

  Piece character_class() {
    const size_t start = at_ - 1;
    const bool negated = take(U"^");
    std::vector<Range> ranges;
    while (!take(U"]")) {
      const char32_t first = character(start);
      const char32_t last = peek(1) != ']' && take(U"-") ? character(start) : first;
      if (first > last) refuse(at_, "a range in a class is backwards");
      ranges.push_back({first, last});
    }
    CharacterSet set(std::move(ranges));
    if (negated) set = ~set;
    if (set.empty()) refuse(start, "a class matches no character");
    return builder_.character(set);
  }

  Token token() {
    const size_t start = at_ - 1;
    std::optional<Token> found;
    if (take(U"[")) {
      const auto id = static_cast<Token>(number());
      if (!take(U"]>")) expected("']>'");
      if (id < tokens_.size()) found = id;
    } else {
      if (text_.find('>', at_) == text_.npos) refuse(start, "'<' is not closed");
      at_ = text_.find('>', at_) + 1;
      found = tokens_.find(encode_utf8(text_.substr(start, at_ - start)));
    }
    if (!found) refuse(start, "the model has no token " + quoted(text_.substr(start, at_ - start)));
    return *found;
  }

  const TokenIndex& tokens_;
  GrammarBuilder builder_;
  std::vector<Name> names_;
  std::unordered_map<std::u32string_view, size_t> index_;  // into `names_`
};

}  // namespace

Grammar parse_gbnf(std::string_view text, const TokenIndex& tokens) {
  return GbnfParser(normalised(text), tokens).grammar();
}

std::vector<std::string> endless_rules(std::string_view text) {
  return GbnfParser(normalised(text), TokenIndex()).endless_rules();
}

}  // namespace suri::grammar
