#include "sampling/grammar/regex.h"

#include "base/error.h"
#include "sampling/grammar/cursor.h"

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
      set = {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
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
  explicit RegexParser(std::u32string_view text) : Cursor(text) {}

  Regex parse() {
    Regex regex = alternatives(0);
    if (peek() != kNoCharacter) fail("')' closes nothing");
    return regex;
  }

 private:
  Regex alternatives(int depth) {
    if (depth > kMaxGroupDepth) fail("its groups nest more than {} deep", kMaxGroupDepth);
    Regex either{Regex::Kind::either};
    do {
      Regex sequence;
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
    if (take(U"?=")) {
      kind = Regex::Kind::ahead;
    } else if (take(U"?!")) {
      kind = Regex::Kind::not_ahead;
    } else if (take(U"?<=") || take(U"?<!")) {
      fail("look-behind is not supported");
    } else if (take(U"?<") || take(U"?P<")) {
      while (is_letter(peek()) || is_digit(peek()) || peek() == '_') ++at_;
      if (!take(U">")) fail("a group's name is not closed");
    } else if (!take(U"?:") && peek() == '?') {
      fail("flags and other groups that open with '(?' are not supported");
    }
    Regex inner = alternatives(depth + 1);
    if (!take(U")")) fail("'(' is not closed");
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
    if (take(U".")) return ~CharacterSet{{'\n', '\n'}, {'\r', '\r'}, {0x2028, 0x2029}};
    if (take(U"[")) return character_class();
    if (auto set = take_named_class()) return *set;
    return CharacterSet::of(character());
  }

  std::optional<CharacterSet> take_named_class() {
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
      const bool ends_range =
          peek(1) != ']' && peek(1) != kNoCharacter && (peek(1) != '\\' || !named_class(peek(2)));
      const char32_t last = ends_range && take(U"-") ? character() : first;
      if (first > last) fail("a range in a class is backwards");
      ranges.push_back({first, last});
    }
    const CharacterSet set(std::move(ranges));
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
};

}  // namespace

Regex parse_regex(std::string_view pattern) {
  if (pattern.size() > kMaxPatternBytes)
    fail("it is longer than {}", format_bytes(kMaxPatternBytes));
  return RegexParser(decode_utf8(pattern).value()).parse();
}

}  // namespace suri::grammar
