// http_probe KEYS --port PORT
//
// The HTTP layer, under routes whose cost is known. KEYS is how many keys the server has, and any
// x-api-key passes for one of them.
//
//   POST /stall     is prepared until it is cancelled
//   GET /stalled    how many of those are being prepared
//   GET /reply?N    a reply of N bytes, which the responder keeps until its end
//   anything else   the size of the body that was kept; a GET needs no key

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <span>
#include <thread>

#include "server/http/http.h"
#include "suri/cancel.h"

namespace {

using namespace suri::server;

std::atomic<int> stalled = 0;

/// Sends its bytes in small parts, as the responders of long replies do.
class LongReply final : public Responder {
 public:
  explicit LongReply(size_t bytes) : bytes_(bytes), left_(bytes) {}

  std::optional<ResponsePart> poll() override {
    const size_t size = std::min(left_, kSmallBodyBytes / 2);
    left_ -= size;
    return ResponsePart{.data = std::string(size, 'x'), .last = left_ == 0};
  }

  size_t held_bytes() const override { return bytes_; }

 private:
  size_t bytes_;
  size_t left_;
};

std::unique_ptr<Responder> handle(const HttpRequest& request, const Wake& /*wake*/) {
  if (request.path == "/stall") {
    ++stalled;
    while (!suri::CancelScope::requested()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(5));
    }
    --stalled;
    throw suri::Cancelled();
  }
  if (request.path == "/reply") return std::make_unique<LongReply>(std::stoul(request.query));
  const size_t number = request.path == "/stalled" ? stalled.load() : request.body.size();
  return respond({.data = std::to_string(number)});
}

}  // namespace

int main(int count, char** arguments) try {
  std::signal(SIGPIPE, SIG_IGN);
  const std::span<char*> words(arguments, count);
  const int keys = std::stoi(words[1]);
  const auto port = std::find(words.begin(), words.end(), std::string_view("--port")) + 1;
  const auto screen = [keys](const HttpRequest& request, std::string& /*headers*/) {
    const std::string key(request.header("x-api-key"));
    const bool is_post = request.method == "POST";
    if (keys == 0 || !key.empty()) return Screening{key, is_post};
    if (is_post) throw HttpError(401, "no key");
    return Screening{};
  };
  HttpServer({"127.0.0.1", std::stoi(*port), std::chrono::seconds(600), {}, keys > 1},
             {screen, handle})
      .wait();
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
