#pragma once

#include <string_view>
#include <vector>

#include "formats/metadata.h"
#include "text/tokenizer/merger.h"
#include "text/tokenizer/vocabulary.h"

namespace suri::tokenizer {

/// The file's list of merges. It refers to its vocabulary.
///
/// A merge is a cut inside the token that it makes, so its rank is kept at that byte's offset in
/// the vocabulary. That takes one look-up a merge, where a table of pairs would take four.
class MergeRanks {
 public:
  MergeRanks(const Metadata& metadata, const Vocabulary& vocabulary);

  /// What two neighbours in `word` become.
  Merge find(std::string_view word, const Merger::Symbol& left, const Merger::Symbol& right) const {
    const Token token = vocabulary_.find(word.substr(left.begin, right.end - left.begin));
    if (token == kNoToken) return {};
    const float rank = ranks_[vocabulary_.offset(token) + left.end - left.begin];
    return rank == kNoRank ? Merge{} : Merge{token, rank};
  }

 private:
  static constexpr float kNoRank = -1;

  const Vocabulary& vocabulary_;
  std::vector<float> ranks_;
};

}  // namespace suri::tokenizer
