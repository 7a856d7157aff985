#include "cli/table.h"

#include <algorithm>

#include "base/format.h"
#include "cli/console.h"

namespace suri::cli {

void print_table(const std::vector<TableRow>& rows) {
  std::vector<size_t> widths(rows.empty() ? 0 : rows.front().size());
  for (const TableRow& row : rows) {
    for (size_t i = 0; i + 1 < row.size(); ++i)
      widths[i] = std::max(widths[i], printable(row[i]).size() + 2);
  }
  for (const TableRow& row : rows) {
    std::string line;
    for (size_t i = 0; i < row.size(); ++i) line += format("{:<{}}", printable(row[i]), widths[i]);
    print(line + '\n');
  }
}

}  // namespace suri::cli
