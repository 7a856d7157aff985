#include "api/ferry_request.h"

#include "backends/gpu/switches.h"
#include "base/decimal.h"
#include "base/error.h"
#include "base/os/process.h"

namespace suri {

FerryRequest ferry_request(const LoadOptions& options) {
  const auto switches =
      gpu::Switches::without(os::environment_variable("SURI_GPU_WITHOUT").value_or(""));
  // With a ferry, the size of a step decides whose arithmetic a row gets.
  FerryRequest request{.is_allowed = switches.ferry && !options.deterministic};
  const std::string rows = os::environment_variable("SURI_FERRY_ROWS").value_or("");
  if (rows.empty()) return request;
  const char* end = rows.data() + rows.size();
  if (from_decimal(rows.data(), end, request.stated_rows).ptr != end || request.stated_rows < 1) {
    fail("SURI_FERRY_ROWS is \"{}\"; use a number of tokens, from 1 on", rows);
  }
  return request;
}

}  // namespace suri
