#include "program/batch.h"

namespace suri {

int Batch::add(std::span<const Token> new_tokens, int first_position, const PageTables& pages,
               bool is_long) {
  const int first_row = rows(RowSet::tokens);
  int position = first_position;
  for (const Token token : new_tokens) {
    tokens.push_back(token);
    token_types.push_back(0);
    coordinates.push_back({position, position, position});
    positions.push_back(position++);
    sequence_of.push_back(static_cast<int>(sequences.size()));
  }
  sequences.push_back(
      {first_row, static_cast<int>(new_tokens.size()), first_position, pages, is_long});
  return first_row;
}

void Batch::keep(int row, bool with_logits) {
  if (with_logits) scored.push_back(static_cast<int>(kept.size()));
  kept.push_back(row);
}

void Batch::clear() {
  for (std::vector<int>* list : {&tokens, &token_types, &positions, &sequence_of, &kept, &scored}) {
    list->clear();
  }
  coordinates.clear();
  sequences.clear();
}

}  // namespace suri
