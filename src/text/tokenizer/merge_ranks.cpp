#include "text/tokenizer/merge_ranks.h"

#include "base/error.h"
#include "text/tokenizer/unicode.h"

namespace suri::tokenizer {
namespace {

/// Ranks are floats, which count exactly up to here.
constexpr size_t kMaxMerges = size_t{1} << 24;

/// False if no text has that spelling.
bool append_half(Kind kind, std::string_view spelling, std::string& bytes) {
  if (kind == Kind::byte_bpe) return append_spelled_bytes(spelling, bytes);
  append_unmarked(spelling, bytes);
  return true;
}

}  // namespace

MergeRanks::MergeRanks(const Metadata& metadata, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary), ranks_(vocabulary.offset(vocabulary.size()), kNoRank) {
  const auto merges = metadata.texts(key::kMerges);
  if (!merges) fail("{} is missing", key::kMerges);
  if (merges->size() > kMaxMerges) fail("{} has more than {} entries", key::kMerges, kMaxMerges);
  std::string bytes;
  for (size_t rank = 0; rank < merges->size(); ++rank) {
    const std::string_view merge = (*merges)[rank];
    const size_t space = merge.find(' ', 1);
    if (space == std::string_view::npos || space + 1 == merge.size()) {
      fail("{}: entry {} is not two tokens with a space between them", key::kMerges, rank);
    }
    // A merge that makes no token of the vocabulary can never apply.
    bytes.clear();
    if (!append_half(vocabulary.kind(), merge.substr(0, space), bytes)) continue;
    const size_t cut = bytes.size();
    if (!append_half(vocabulary.kind(), merge.substr(space + 1), bytes)) continue;
    const Token token = vocabulary.find(bytes);
    if (token != kNoToken) ranks_[vocabulary.offset(token) + cut] = static_cast<float>(rank);
  }
}

}  // namespace suri::tokenizer
