#include <nlohmann/json.hpp>

#include "random_reply.h"
#include "suri/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) try {  // NOLINT
  const auto reply = random_reply({.json_schema = {data, data + size}}, size);
  if (reply && !nlohmann::json::accept(*reply)) std::abort();
  return 0;
} catch (const suri::Error& error) {
  // A fault in the grammar is the translation's, not the schema's.
  if (std::string_view(error.what()).starts_with("grammar line")) std::abort();
  return 0;
}
