#include "random_reply.h"
#include "suri/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {  // NOLINT
  suri::Request request{.preserved_tokens = {"<c>"}, .grammar = {data, data + size}};
  if (size % 4 == 0) request.grammar_triggers = {"a", "<c>"};
  random_reply(request, size);
  return 0;
} catch (const suri::Error&) {
  return 0;
}
