// Reads a JSON array of {"template", "variables"} from standard input, and writes an array of
// {"text", "from_user"} or {"error"}.

#include <iostream>
#include <nlohmann/json.hpp>

#include "suri/error.h"
#include "text/chat_template.h"

namespace {

using Json = nlohmann::ordered_json;

Json render(const Json& request) {
  try {
    const suri::ChatTemplate parsed(request.at("template").get<std::string>(), "<s>", "</s>");
    const suri::MarkedText result = parsed.render(request.at("variables"));
    Json ranges = Json::array();
    for (const suri::ByteRange& range : result.from_user)
      ranges.push_back({range.begin, range.end});
    return {{"text", result.text}, {"from_user", ranges}};
  } catch (const suri::Error& error) {
    return {{"error", error.what()}};
  }
}

}  // namespace

int main() try {
  Json replies = Json::array();
  for (const Json& request : Json::parse(std::cin)) replies.push_back(render(request));
  std::cout << replies << '\n';
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
