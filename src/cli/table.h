#pragma once

#include <string>
#include <vector>

namespace suri::cli {

using TableRow = std::vector<std::string>;

/// Prints rows of equal length in columns, with at least two spaces between them.
void print_table(const std::vector<TableRow>& rows);

}  // namespace suri::cli
