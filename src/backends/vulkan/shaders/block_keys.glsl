// The state of `ChooseBlocks`. A page is floats, as [channel][block].

#include "pages.glsl"

#define BLOCK_PARAMETERS \
  uint page_table; /* which of a sequence's */ uint key_size; uint block_size;

// Where the first channel of a block lies, for the sequence of `row`.
uint find_block(uint row, uint block, uint page_table, uint key_size, uint in_page) {
  uint page = page_numbers[page_table_start(row, page_table) + block / in_page];
  return page * key_size * in_page + block % in_page;
}
