#pragma once

#include <string_view>

namespace suri::server {

/// The chat page: one UTF-8 HTML document that holds its own style and script.
std::string_view chat_page();

/// The Content-Security-Policy to send with it. It lets only that style and script run, and lets
/// them reach only the server that they came from.
std::string_view chat_page_policy();

}  // namespace suri::server
