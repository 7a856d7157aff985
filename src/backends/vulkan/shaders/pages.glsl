// The page tables, which follow the entries of the slab's table.

const uint kPageTokens = 64;

layout(binding = 0) readonly buffer PageTables {
  uint table_header[5];
  uint page_numbers[];
};

uint page_table_start(uint row, uint which) {
  return entries[row].pages + which * ((entries[row].end_position + kPageTokens - 1) / kPageTokens);
}
