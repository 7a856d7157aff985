#include "api/ferry_request.h"

#include "base/decimal.h"
#include "base/error.h"
#include "base/os/process.h"

namespace suri {

FerryRequest ferry_request(const LoadOptions& options) {
  // With a ferry, the size of a step decides whose arithmetic a row gets.
  FerryRequest request{.is_allowed = options.op_offload && !options.deterministic};
  const std::string rows = os::environment_variable("SURI_FERRY_ROWS").value_or("");
  if (rows.empty()) return request;
  const char* end = rows.data() + rows.size();
  if (from_decimal(rows.data(), end, request.stated_rows).ptr != end || request.stated_rows < 1) {
    fail("SURI_FERRY_ROWS is \"{}\"; use a number of tokens, from 1 on", rows);
  }
  return request;
}

}  // namespace suri
