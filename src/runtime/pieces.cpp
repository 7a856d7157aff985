#include "runtime/pieces.h"

#include <algorithm>
#include <cassert>

#include "program/cut.h"

namespace suri {
namespace {

/// Moves a piece's `end` out of any span that it would cut.
int end_outside_span(const Batch& whole, int begin, int end) {
  if (end == whole.rows(RowSet::tokens) || whole.spans[end].empty()) return end;
  const Visible span = whole.spans[end];
  const int span_row = end - (whole.positions[end] - span.begin);
  return span_row > begin ? span_row : span_row + span.end - span.begin;
}

/// Sets `part` to those of `indices` that are from `begin` up to `end`, less `begin`. Returns how
/// many come before them.
int take_indices(const std::vector<int>& indices, int begin, int end, std::vector<int>& part) {
  assert(std::ranges::is_sorted(indices));
  const auto first = std::ranges::lower_bound(indices, begin);
  for (auto index = first; index != indices.end() && *index < end; ++index) {
    part.push_back(*index - begin);
  }
  return static_cast<int>(first - indices.begin());
}

/// For `rows` rows of a sequence that follow `done` others. A state goes from one piece to the next
/// in a page: the one that its row is saved to anyway, or else the sequence's last.
std::vector<int> recurrent_table(std::span<const int> whole, int whole_rows, int done, int rows) {
  const auto handed_over = [&](int at) {
    return whole[at] != kNoPage ? whole[at] : whole[whole_rows];
  };
  std::vector<int> table(whole.begin() + done, whole.begin() + done + rows + 1);
  if (done > 0) table.front() = handed_over(done);
  table.back() = handed_over(done + rows);
  return table;
}

/// Adds the rows that `sequence` has from `begin` up to `end` of the whole step.
void add_rows_of(const Program& program, const Batch& whole, const SequenceRows& sequence,
                 int begin, int end, Piece& piece) {
  const int done = begin - sequence.first_row;
  SequenceRows own = sequence;
  own.first_row = begin - piece.first_row;
  own.rows = end - begin;
  own.first_position += done;
  for (int back = 0; back < std::ssize(own.earlier); ++back) {
    own.earlier[back] =
        back < done ? whole.tokens[begin - 1 - back] : sequence.earlier[back - done];
  }
  for (GroupId group = 0; group < std::ssize(program.groups); ++group) {
    const std::span<const int> table = sequence.pages[group];
    own.pages[group] = piece.tables.emplace_back(
        program.is_recurrent(group) ? recurrent_table(table, sequence.rows, done, own.rows)
                                    : std::vector(table.begin(), table.end()));
  }
  Batch& batch = piece.batch;
  batch.sequence_of.resize(end - piece.first_row, static_cast<int>(batch.sequences.size()));
  batch.sequences.push_back(std::move(own));
}

void add_fed_rows(const Program& program, const Batch& whole, Piece& piece) {
  Batch& batch = piece.batch;
  const bool has_spans = !std::ranges::all_of(batch.spans, &Visible::empty);
  batch.fed.resize(whole.fed.size());
  for (size_t i = 0; i < whole.fed.size(); ++i) {
    const ValueId id = program.fed[i];
    if (!has_spans && std::ranges::count(program.pictures, id) > 0) continue;
    const Value& value = program.values[id];
    const ptrdiff_t width = value.width;
    const auto first = whole.fed[i].begin() + width * piece.first(value.rows);
    batch.fed[i].assign(first, first + width * batch.rows(value.rows));
  }
}

void fill_piece(const Program& program, const Batch& whole, int begin, int end, Piece& piece) {
  Batch& batch = piece.batch;
  piece.first_row = begin;
  const auto take = [&](auto list) {
    (batch.*list).assign((whole.*list).begin() + begin, (whole.*list).begin() + end);
  };
  take(&Batch::tokens);
  take(&Batch::token_types);
  take(&Batch::positions);
  take(&Batch::coordinates);
  take(&Batch::spans);
  for (int row = begin; row < end;) {
    const SequenceRows& sequence = whole.sequences[whole.sequence_of[row]];
    const int next = std::min(end, sequence.first_row + sequence.rows);
    add_rows_of(program, whole, sequence, row, next, piece);
    row = next;
  }
  piece.first_kept = take_indices(whole.kept, begin, end, batch.kept);
  piece.first_scored = take_indices(whole.scored, piece.first_kept,
                                    piece.first_kept + batch.rows(RowSet::kept), batch.scored);
  add_fed_rows(program, whole, piece);
}

}  // namespace

std::vector<Piece> divide_step(const Program& program, const Batch& whole, int rows) {
  const int all = whole.rows(RowSet::tokens);
  const bool keeps_spans_whole = follows_spans(program.instructions);
  std::vector<int> ends = {0};
  while (ends.back() < all) {
    const int end = std::min(all, ends.back() + rows);
    ends.push_back(keeps_spans_whole ? end_outside_span(whole, ends.back(), end) : end);
  }
  std::vector<Piece> pieces(ends.size() - 1);
  for (size_t i = 0; i < pieces.size(); ++i) {
    fill_piece(program, whole, ends[i], ends[i + 1], pieces[i]);
  }
  return pieces;
}

}  // namespace suri
