#pragma once

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "base/numbers.h"
#include "program/program.h"
#include "suri/token.h"

namespace suri {

/// Position `p` of a sequence lives in slot `p % kPageTokens` of its page `p / kPageTokens`.
inline constexpr int kPageTokens = 64;

constexpr int pages_for(int tokens) { return ceil_div(tokens, kPageTokens); }

/// For a state with a `block_size`.
constexpr int blocks_in_page(const State& state) { return kPageTokens / state.block_size; }

inline constexpr int kNoPage = -1;

/// A sequence's table for each `StateGroup`.
///
/// For attention, it has the page that holds each `kPageTokens` positions from 0 on. Pages that lie
/// wholly before every row's window are not read, and may be anything.
///
/// For a recurrent group, it has the snapshot to start from, and then for each row the page that
/// receives the state after it. Any but the last may be `kNoPage`: a sequence starts from zeros,
/// and few rows are saved. The snapshot is read before any page is written, so it may be one of
/// those.
using PageTables = std::vector<std::span<const int>>;

/// Where a row lies for a `Rotation` with axes: in time, down and across. Text has the same number
/// on all three. The rows of an image share a time, so after one they lag behind the position.
using Coordinates = std::array<int, 3>;

/// Positions of one sequence, such as those that a row attends to.
struct Visible {
  int begin = 0;
  int end = 0;

  bool empty() const { return begin == end; }
};

/// The rows that one sequence has in a batch: consecutive rows, at consecutive positions.
struct SequenceRows {
  int first_row = 0;
  int rows = 0;
  int first_position = 0;
  PageTables pages;
  /// Whether the whole sequence is longer than `Program::short_context`.
  bool is_long = false;
  /// For `Ngrams`: the tokens before the first row, the latest first, as far back as there are any.
  std::array<Token, Ngrams::kLongest - 1> earlier{};

  int end_position() const { return first_position + rows; }
};

/// One step's work. Prefill, decoding and embedding differ only in the numbers.
struct Batch {
  // One entry a row.
  std::vector<Token> tokens;
  std::vector<int> token_types;
  std::vector<int> positions;
  std::vector<Coordinates> coordinates;
  /// The part of a picture that a row is in, or else empty. In a vision encoder it is a window, and
  /// all rows have one or none does. A span that attention follows ends within its step, and its
  /// pages are all there.
  std::vector<Visible> spans;
  std::vector<int> sequence_of;
  /// The rows of each of `Program::fed`. Those of pictures are empty if no row has a span.
  std::vector<std::vector<float>> fed;

  std::vector<SequenceRows> sequences;
  /// `RowSet::kept` as indices of rows, and `RowSet::scored` as indices into `kept`.
  std::vector<int> kept;
  std::vector<int> scored;

  int rows(RowSet set) const {
    return static_cast<int>(set == RowSet::tokens ? tokens.size() : selection(set).size());
  }
  const std::vector<int>& selection(RowSet set) const {
    return set == RowSet::kept ? kept : scored;
  }

  bool is_long(int row) const { return sequences[sequence_of[row]].is_long; }
  /// The angle by which `rotation` turns one pair of a row.
  float angle(const Rotation& rotation, int row, size_t pair) const {
    const int steps =
        rotation.axes.empty() ? positions[row] : coordinates[row][rotation.axes[pair]];
    return static_cast<float>(std::max(0, steps - rotation.lag)) *
           rotation.frequencies_for(is_long(row))[pair];
  }
  /// The row of the table that `head` takes.
  int ngram_row(const Ngrams& ngrams, const Ngrams::Head& head, int row) const;

  /// Appends a sequence's rows, as text of token type 0, and returns the first.
  int add(std::span<const Token> new_tokens, int first_position, const PageTables& pages,
          bool is_long = false);
  /// Adds a row to `kept`, and to `scored` too if `with_logits`.
  void keep(int row, bool with_logits);
  void clear();
  /// Becomes the kept rows of `whole`, with a sequence for each run of consecutive ones. It serves
  /// for causal attention, and not for recurrent groups.
  void assign_kept(const Batch& whole);
};

inline Visible visible_from(const Attention& op, const Batch& batch, int row) {
  const int position = batch.positions[row];
  Visible usual{0,
                op.causal ? position + 1 : batch.sequences[batch.sequence_of[row]].end_position()};
  if (op.window > 0) {
    usual = {std::max(0, position + 1 - op.window), std::min(usual.end, position + op.window)};
  }
  const Visible span = batch.spans[row];
  if (span.empty() || op.spans == Attention::Spans::ignored) return usual;
  if (op.spans == Attention::Spans::confine) return span;
  return {usual.begin, std::max(usual.end, span.end)};
}

/// The positions that a row attends to under `Attention::blocks`, as a list: those of each listed
/// block, and then those after the last whole block. A row that has no more whole blocks than the
/// list has room for sees every position in order, whatever the list says.
class ChosenPositions {
 public:
  constexpr ChosenPositions(const float* blocks, int count, int block_size, int position)
      : blocks_(blocks),
        block_size_(block_size),
        whole_((position + 1) / block_size),
        dropped_(whole_ > count ? (whole_ - count) * block_size : 0),
        listed_(dropped_ > 0 ? count * block_size : 0),
        size_(position + 1 - dropped_) {}

  constexpr bool are_all() const { return dropped_ == 0; }
  constexpr int size() const { return size_; }
  /// A block beyond the last whole one stands for that.
  constexpr int operator[](int index) const {
    if (index >= listed_) return index + dropped_;
    const auto block = static_cast<int>(blocks_[index / block_size_]);
    return (block < whole_ ? block : whole_ - 1) * block_size_ + index % block_size_;
  }

 private:
  const float* blocks_;
  int block_size_;
  int whole_;
  int dropped_;
  int listed_;
  int size_;
};

/// See `RopeStore::growth`. It has the same bits on every machine.
float query_growth(const RopeStore& op, int position);

/// The largest batch that a compiled segment has to run, and the memory that it may keep.
struct Capacity {
  int rows = 0;
  int scored_rows = 0;
  /// Positions are below this.
  int context = 0;
  /// By `StateGroup`.
  std::vector<int> pages;
  /// A back end that can compute from the file keeps at most this share of its weights in memory.
  double resident_share = 1;
  /// A segment's values are not wanted once another of the program's segments on the same back end
  /// is written to, so those with equal workspaces may have one between them.
  bool shares_workspace = false;
  /// By `StateGroup`, or empty for all of `pages`. A device that takes memory for pages before they
  /// are written starts with this many; see `Segment::hold_pages`.
  std::vector<int> first_pages;

  int pages_in(GroupId group) const { return group < std::ssize(pages) ? pages[group] : 0; }
  int max_rows(RowSet set) const { return set == RowSet::scored ? scored_rows : rows; }
};

}  // namespace suri
