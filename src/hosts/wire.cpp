#include "hosts/wire.h"

#include "base/error.h"

namespace suri::hosts {

void Writer::write(const Batch& batch) {
  const auto& [tokens, token_types, positions, coordinates, spans, sequence_of, fed, sequences,
               kept, scored] = batch;
  // What is fed reaches a segment through `Segment::write`.
  (*this)(tokens, token_types, positions, coordinates, spans, sequence_of, kept, scored,
          sequences.size());
  for (const auto& [first_row, rows, first_position, pages, is_long, earlier] : sequences) {
    (*this)(first_row, rows, first_position, pages, is_long, earlier);
  }
}

void Reader::read(OwnedBatch& owned) {
  Batch& batch = owned.batch;
  (*this)(batch.tokens, batch.token_types, batch.positions, batch.coordinates, batch.spans,
          batch.sequence_of, batch.kept, batch.scored);
  batch.sequences.resize(next_count());
  owned.tables.resize(batch.sequences.size());
  for (size_t i = 0; i < batch.sequences.size(); ++i) {
    auto& [first_row, rows, first_position, pages, is_long, earlier] = batch.sequences[i];
    (*this)(first_row, rows, first_position, owned.tables[i], is_long, earlier);
    pages.assign(owned.tables[i].begin(), owned.tables[i].end());
  }
}

void Reader::take(void* to, size_t bytes) {
  if (bytes > bytes_.size() - taken_) fail("a message from another rank ends too soon");
  taken_ += bytes_.copy(static_cast<char*>(to), bytes, taken_);
}

size_t Reader::next_count() {
  const auto count = next<size_t>();
  if (count > bytes_.size() - taken_) fail("a message from another rank ends too soon");
  return count;
}

}  // namespace suri::hosts
