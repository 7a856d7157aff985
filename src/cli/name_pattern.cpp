#include "cli/name_pattern.h"

#include <new>
#include <utility>

#include "base/format.h"

namespace suri::cli {

NamePattern::NamePattern(std::string text, Refuse refuse)
    : text_(std::move(text)), refuse_(refuse) {
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(reinterpret_cast<PCRE2_SPTR>(text_.data()), text_.size(), 0, &error,
                            &offset, nullptr));
  if (!code_) refuse_(format("\"{}\" is not a regular expression", text_));
  if (!found_ || !limits_) throw std::bad_alloc();
  constexpr uint32_t kMostSteps = 20'000;
  pcre2_set_match_limit(limits_.get(), kMostSteps);
}

std::optional<std::string> NamePattern::find(std::string_view name) const {
  const int result = pcre2_match(code_.get(), reinterpret_cast<PCRE2_SPTR>(name.data()),
                                 name.size(), 0, 0, found_.get(), limits_.get());
  if (result < PCRE2_ERROR_NOMATCH) refuse_(format("\"{}\" is too complex", text_));
  if (result < 0) return std::nullopt;
  const PCRE2_SIZE* ends = pcre2_get_ovector_pointer(found_.get());
  return std::string(name.substr(ends[0], ends[1] - ends[0]));
}

}  // namespace suri::cli
