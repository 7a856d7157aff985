#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>

#include "base/error.h"
#include "text/tokenizer/cancel_check.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {
namespace {

constexpr size_t kMaxPatterns = 64;
constexpr std::string_view kHan = R"(\p{Han})";

template <class T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <class T>
Owned<T> own(T* pointer, void (*release)(T*)) {
  if (pointer == nullptr) throw std::bad_alloc();
  return {pointer, release};
}

std::string error_text(int code) {
  std::array<char, 256> text{};
  pcre2_get_error_message(code, reinterpret_cast<PCRE2_UCHAR*>(text.data()), text.size());
  return text.data();
}

/// The state of matching, which threads cannot share.
class Matcher {
 public:
  void split(const pcre2_code* code, std::string_view text, std::vector<std::string_view>& words) {
    // Enough for any linear pattern, and an end to an exponential one.
    pcre2_set_match_limit(context_.get(), static_cast<uint32_t>(std::min<size_t>(
                                              1'000'000 + 64 * text.size(), UINT32_MAX)));
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(data_.get());
    cancel_.step();
    size_t start = 0;
    for (size_t at = 0; at < text.size() && search(code, text, at);) {
      cancel_.step();
      for (const size_t cut : {found[0], found[1]}) {
        if (cut <= start) continue;
        words.push_back(text.substr(start, cut - start));
        start = cut;
      }
      const bool is_empty = found[1] <= std::max(found[0], at);
      at = std::max(start, at);
      if (is_empty && at < text.size()) at += character_at(text, at).size;
    }
    if (start < text.size()) words.push_back(text.substr(start));
  }

 private:
  bool search(const pcre2_code* code, std::string_view text, size_t at) {
    const auto match = [&] {
      return pcre2_match(code, reinterpret_cast<PCRE2_SPTR>(text.data()), text.size(), at,
                         PCRE2_NO_UTF_CHECK, data_.get(), context_.get());
    };
    int result = match();
    if (result == PCRE2_ERROR_JIT_STACKLIMIT && !stack_) {
      // A repeated group takes stack for each repetition. Pages are committed only as it grows.
      stack_ = own(pcre2_jit_stack_create(size_t{1} << 16, size_t{1} << 28, nullptr),
                   pcre2_jit_stack_free);
      pcre2_jit_stack_assign(context_.get(), nullptr, stack_.get());
      result = match();
    }
    if (result < 0 && result != PCRE2_ERROR_NOMATCH) {
      fail("the model's pre-tokenizer cannot split this text: {}", error_text(result));
    }
    return result >= 0;
  }

  Owned<pcre2_match_data> data_ = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context_ =
      own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  Owned<pcre2_jit_stack> stack_{nullptr, pcre2_jit_stack_free};
  CancelCheck cancel_;
};

}  // namespace

std::string translate_pattern(std::string_view pattern) {
  // Tried from every space of a long run, DeepSeek's pattern would take quadratic time.
  if (pattern == R"(\s+$)") pattern = R"((?<!\s)\s+$)";
  std::string result;
  int depth = 0;  // of character classes, which only Oniguruma can nest
  for (size_t at = 0; at < pattern.size();) {
    const std::string_view rest = pattern.substr(at);
    auto [code, size] = character_at(rest, 0);
    if (depth > 0 && (rest.starts_with("&&") || rest.starts_with("[^") || rest.starts_with("[:"))) {
      fail("'{}' inside a character class is not supported", rest.substr(0, 2));
    }
    if (rest.starts_with("\\s") || rest.starts_with("\\S")) {
      // PCRE2's own \s also matches U+180E.
      result += rest[1] == 's' ? "\\p{White_Space}" : "\\P{White_Space}";
      size = 2;
    } else if (PCRE2_MINOR >= 40 && rest.starts_with(kHan)) {
      // From that version on, the bare name also matches the punctuation that goes with the script.
      result += "\\p{sc:Han}";
      size = kHan.size();
    } else if (code == '\\') {
      size = rest.size() > 1 && character_at(rest, 1).size == 1 ? 2 : 1;
      if (size == 2 || rest.size() == 1) result += rest.substr(0, size);
    } else if (code == '[') {
      if (depth++ == 0) result += '[';
    } else if (code == ']' && depth > 0) {
      if (--depth == 0) result += ']';
    } else if (code == '\r' || code == '\n') {
      result += code == '\r' ? "\\r" : "\\n";
    } else if (code >= 0x80) {
      result += format("\\x{{{:X}}}", code);
    } else {
      result += rest[0];
    }
    at += size;
  }
  return result;
}

struct Splitter::Compiled {
  Owned<pcre2_code> code;
};

Splitter::Splitter(const std::vector<std::string>& patterns, std::string_view key) {
  if (patterns.size() > kMaxPatterns) fail("{} has more than {} patterns", key, kMaxPatterns);
  for (const std::string& pattern : patterns) {
    try {
      const std::string source = translate_pattern(pattern);
      int error = 0;
      PCRE2_SIZE offset = 0;
      pcre2_code* code =
          pcre2_compile(reinterpret_cast<PCRE2_SPTR>(source.data()), source.size(),
                        PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C, &error,
                        &offset, nullptr);
      if (code == nullptr) fail("{}", error_text(error));
      patterns_.push_back({own(code, pcre2_code_free)});
      // Where executable memory is forbidden this fails, and PCRE2 interprets the pattern.
      pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);
    } catch (const Error& error) {
      fail("{}: the pattern '{}' cannot be used: {}", key, printable(pattern), error.what());
    }
  }
}

Splitter::~Splitter() = default;

bool Splitter::empty() const { return patterns_.empty(); }

void Splitter::split(std::vector<std::string_view>& words) const {
  Matcher matcher;
  std::vector<std::string_view> parts;
  for (const Compiled& pattern : patterns_) {
    parts.clear();
    for (const std::string_view word : words) matcher.split(pattern.code.get(), word, parts);
    words.swap(parts);
  }
}

}  // namespace suri::tokenizer
