#include "server/page.h"

namespace suri::server {

std::string_view chat_page() { return "<!doctype html><title>suri</title><p>suri is running."; }

std::string_view chat_page_policy() { return "default-src 'none'; frame-ancestors 'none'"; }

}  // namespace suri::server
