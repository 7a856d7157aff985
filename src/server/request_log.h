#pragma once

#include "server/http/request_record.h"
#include "server/models/model_catalog.h"

namespace suri::server {

/// Gives `log` one line about a request, with none of its text. Without memory, the line is lost.
void log_request(const RequestRecord& record, const Note& log);

}  // namespace suri::server
