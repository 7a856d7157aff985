#include "server/http/request_record.h"

#include "suri/request.h"

namespace suri::server {

void RequestRecord::add(const Summary& summary) {
  ++generations;
  cached_tokens += summary.cached_tokens;
  generated_tokens += summary.generated_tokens;
  prompt_seconds += summary.prompt_seconds;
  generation_seconds += summary.generation_seconds;
}

}  // namespace suri::server
