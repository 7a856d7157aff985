#include "sampling/grammar/regex.h"

#include <map>
#include <utility>

#include "base/error.h"
#include "sampling/grammar/cursor.h"
#include "sampling/grammar/unicode_sets.h"

namespace suri::grammar {
namespace {

constexpr int kMaxGroupDepth = 50;
constexpr size_t kMaxPatternBytes = 64 << 10;

/// The class that a backslash and `letter` stand for, if any.
std::optional<CharacterSet> named_class(char32_t letter) {
  CharacterSet set;
  switch (letter | 0x20) {
    case 'd':
      set = {Range{'0', '9'}};
      break;
    case 'w':
      set = word_characters();
      break;
    case 's':
      set = {{'\t', '\r'},     {' ', ' '},       {0xA0, 0xA0},     {0x1680, 0x1680},
             {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
             {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
      break;
    default:
      return std::nullopt;
  }
  return letter < 'a' ? ~set : set;
}

Regex wrap(Regex::Kind kind, Regex part) {
  Regex whole{kind};
  whole.parts.push_back(std::move(part));
  return whole;
}

class RegexParser : Cursor {
 public:
  RegexParser(Budget& budget, std::u32string_view text) : Cursor(text), budget_(budget) {}

  Regex parse() {
    leading_flags();
    Regex regex = alternatives(0);
    if (peek() != kNoCharacter) fail("')' closes nothing");
    return regex;
  }

 private:
  struct Flags {
    bool ignores_case = false;
    bool dot_matches_all = false;
  };

  /// The letters of "(?i)" or "(?i-s:", up to the last character.
  void read_flags() {
    for (bool on = true; is_letter(peek()) || peek() == '-'; ++at_) {
      if (peek() == '-') {
        on = false;
      } else if (peek() == 'i') {
        flags_.ignores_case = on;
      } else if (peek() == 's') {
        flags_.dot_matches_all = on;
      } else {
        fail("'{}' is not supported after '(?'; the flags are 'i' and 's'",
             static_cast<char>(peek()));
      }
    }
  }

  /// Engines disagree on how far "(?i)" reaches, unless only '^' comes before it.
  void leading_flags() {
    const bool is_anchored = take(U"^");
    const size_t start = at_;
    while (take(U"(?")) {
      const size_t letters = at_;
      while (is_letter(peek())) ++at_;
      const bool is_flags = at_ > letters && peek() == ')';
      at_ = is_flags ? letters : letters - 2;
      if (!is_flags) break;
      read_flags();
      take(U")");
    }
    owes_start_ = is_anchored && at_ > start;
    if (at_ == start) at_ = 0;
  }

  Regex alternatives(int depth) {
    if (depth > kMaxGroupDepth) fail("its groups nest more than {} deep", kMaxGroupDepth);
    Regex either{Regex::Kind::either};
    do {
      Regex sequence;
      if (std::exchange(owes_start_, false)) sequence.parts.push_back({Regex::Kind::start});
      while (peek() != kNoCharacter && peek() != '|' && peek() != ')') {
        sequence.parts.push_back(term(depth));
      }
      either.parts.push_back(std::move(sequence));
    } while (take(U"|"));
    return either;
  }

  Regex term(int depth) {
    if (quantifier()) fail("a quantifier has nothing to repeat");
    if (take(U"^") || take(U"\\A")) return {Regex::Kind::start};
    if (take(U"$") || take(U"\\Z") || take(U"\\z")) return {Regex::Kind::end};
    if (take(U"\\b")) return {Regex::Kind::boundary};
    if (take(U"\\B")) return {Regex::Kind::not_boundary};
    Regex atom = take(U"(") ? group(depth) : Regex{Regex::Kind::character, {}, characters()};
    const std::optional<Count> count = quantifier();
    if (!count) return atom;
    take(U"?");  // laziness does not change what matches
    Regex repeat = wrap(Regex::Kind::repeat, std::move(atom));
    repeat.count = *count;
    return repeat;
  }

  Regex group(int depth) {
    Regex::Kind kind = Regex::Kind::sequence;
    const Flags outer = flags_;
    if (take(U"?=")) {
      kind = Regex::Kind::ahead;
    } else if (take(U"?!")) {
      kind = Regex::Kind::not_ahead;
    } else if (take(U"?<=") || take(U"?<!")) {
      fail("look-behind is not supported");
    } else if (take(U"?<") || take(U"?P<")) {
      while (is_letter(peek()) || is_digit(peek()) || peek() == '_') ++at_;
      if (!take(U">")) fail("a group's name is not closed");
    } else if (take(U"?")) {
      read_flags();
      if (peek() == ')') fail("flags such as '(?i)' must start the pattern; use '(?i:...)'");
      if (!take(U":")) fail("this kind of group that opens with '(?' is not supported");
    }
    Regex inner = alternatives(depth + 1);
    if (!take(U")")) fail("'(' is not closed");
    flags_ = outer;
    return wrap(kind, std::move(inner));
  }

  std::optional<Count> quantifier() {
    if (take(U"*")) return Count{};
    if (take(U"+")) return Count{1};
    if (take(U"?")) return Count{0, 1};
    const size_t start = at_;
    if (!take(U"{")) return std::nullopt;
    const std::optional<uint32_t> least = number();
    const std::optional<uint32_t> most = take(U",") ? number() : least;
    if ((!least && !most) || !take(U"}")) {
      at_ = start;  // an ordinary brace
      return std::nullopt;
    }
    const Count count{least.value_or(0), most.value_or(kUnbounded)};
    if (count.least > count.most) fail("{{{},{}}} is backwards", count.least, count.most);
    return count;
  }

  std::optional<uint32_t> number() {
    if (!is_digit(peek())) return std::nullopt;
    uint64_t value = 0;
    while (is_digit(peek())) {
      value = value * 10 + (text_[at_++] - '0');
      if (value > kMaxCount) fail("a count is larger than {}", kMaxCount);
    }
    return value;
  }

  CharacterSet characters() {
    if (flags_.dot_matches_all && take(U".")) return CharacterSet::all();
    if (take(U".")) return ~CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    if (take(U"[")) return character_class();
    if (auto set = take_named_class()) return *set;
    return cased(CharacterSet::of(character()));
  }

  CharacterSet cased(const CharacterSet& set) {
    return flags_.ignores_case ? in_either_case(budget_, set) : set;
  }

  bool at_property(size_t ahead = 0) const {
    return peek(ahead) == '\\' && (peek(ahead + 1) | 0x20) == 'p';
  }

  /// `\p{Name}`, `\pL`, or the other characters with `\P`.
  CharacterSet property() {
    const bool negated = peek(1) == 'P';
    at_ += 2;
    const bool has_braces = take(U"{");
    const size_t end = has_braces ? text_.find('}', at_) : at_ + 1;
    if (end > text_.size()) fail("the name after \\p is not complete");
    const std::string name = encode_utf8(text_.substr(at_, end - at_));
    at_ = end + has_braces;
    if (!properties_.contains(name)) properties_[name] = with_property(budget_, name);
    budget_.spend(4 * properties_[name].ranges().size());
    const CharacterSet set = cased(properties_[name]);
    return negated ? ~set : set;
  }

  std::optional<CharacterSet> take_named_class() {
    if (at_property()) return property();
    std::optional<CharacterSet> set = peek() == '\\' ? named_class(peek(1)) : std::nullopt;
    if (set) at_ += 2;
    return set;
  }

  bool at_posix_class() const {
    if (peek() != '[' || peek(1) != ':') return false;
    size_t end = peek(2) == '^' ? 3 : 2;
    while (is_letter(peek(end))) ++end;
    return peek(end) == ':' && peek(end + 1) == ']';
  }

  CharacterSet character_class() {
    const bool negated = take(U"^");
    std::vector<Range> ranges;
    while (!take(U"]")) {
      if (peek() == kNoCharacter) fail("'[' is not closed");
      if (at_posix_class()) fail("classes such as [:alpha:] are not supported");
      if (const auto set = take_named_class()) {
        ranges.insert(ranges.end(), set->ranges().begin(), set->ranges().end());
        continue;
      }
      const char32_t first = take(U"\\b") ? '\b' : character();
      const bool ends_range = peek(1) != ']' && peek(1) != kNoCharacter && !at_property(1) &&
                              (peek(1) != '\\' || !named_class(peek(2)));
      const char32_t last = ends_range && take(U"-") ? character() : first;
      if (first > last) fail("a range in a class is backwards");
      ranges.push_back({first, last});
    }
    const CharacterSet set = cased(CharacterSet(std::move(ranges)));
    return negated ? ~set : set;
  }

  char32_t character() {
    const bool escaped = take(U"\\");
    if (peek() == kNoCharacter) fail("it ends with a backslash");
    const char32_t c = text_[at_++];
    if (!escaped || !(is_letter(c) || is_digit(c))) return c;
    if (const size_t index = std::u32string_view(U"tnvfr").find(c); index != text_.npos) {
      return '\t' + index;
    }
    if (c == '0' && !is_digit(peek())) return 0;
    if (c == 'x') return hex(2);
    if (c != 'u') fail("\\{} is not supported", static_cast<char>(c));
    if (take(U"{")) {
      const char32_t value = hex(text_.find('}', at_) - at_);
      take(U"}");
      return value;
    }
    const char32_t high = hex(4);
    if (high < 0xD800 || high > 0xDBFF || !take(U"\\u")) return high;
    const char32_t low = hex(4);
    if (low < 0xDC00 || low > 0xDFFF) fail("half of a surrogate pair is missing");
    return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
  }

  char32_t hex(size_t length) {
    if (const auto value = take_hex(length)) return *value;
    fail("a hexadecimal escape is invalid");
  }

  Budget& budget_;
  Flags flags_;
  /// A '^' before the leading flags has been passed over.
  bool owes_start_ = false;
  std::map<std::string, CharacterSet> properties_;
};

}  // namespace

CharacterSet word_characters() { return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}}; }

Regex parse_regex(Budget& budget, std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes)
    fail("it is longer than {}", format_bytes(kMaxPatternBytes));
  return RegexParser(budget, decode_utf8(pattern).value()).parse();
}

}  // namespace suri::grammar
