#pragma once

#include <string>
#include <string_view>

namespace suri::server {

/// {"error": {"code", "message", "type"}}, where the type follows from the HTTP status.
std::string error_body(int status, std::string_view message);

}  // namespace suri::server
