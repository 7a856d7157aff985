// The routes that add and remove models.

#include <algorithm>
#include <utility>

#include "base/error.h"
#include "base/plain_text.h"
#include "server/http/error_body.h"
#include "server/protocols/ollama.h"
#include "server/protocols/reply.h"
#include "suri/stored_models.h"

namespace suri::server::ollama {
namespace {

std::string status_line(std::string_view status) {
  return JsonText::object({{"status", status}}).str() + '\n';
}

ResponsePart status_part(std::string lines, bool stream, bool last) {
  return {.data = std::move(lines), .event_stream = stream, .last = last, .json_lines = stream};
}

/// Reports a pull, and ends it if the client leaves.
class PullResponder final : public Responder {
 public:
  PullResponder(std::shared_ptr<Pull> pull, bool stream)
      : pull_(std::move(pull)), stream_(stream) {}
  PullResponder(const PullResponder&) = delete;
  PullResponder& operator=(const PullResponder&) = delete;
  ~PullResponder() override { pull_->abandon(); }

  std::optional<ResponsePart> poll() override {
    const Pull::State now = pull_->state();
    if (!now.failure.empty()) {
      const std::string body = ollama_error_body(now.failure);
      if (has_begun_) return status_part(body + '\n', stream_, /*last=*/true);
      return ResponsePart{.data = body, .status = 500};
    }
    std::string lines = stream_ ? progress_lines(now) : "";
    if (now.has_ended) lines += status_line("success");
    if (lines.empty()) return std::nullopt;
    has_begun_ = true;
    return status_part(std::move(lines), stream_, now.has_ended);
  }

  std::optional<ResponsePart> ping() override {
    if (!has_begun_) return std::nullopt;
    return status_part(progress_line(reported_, reported_.done), stream_, /*last=*/false);
  }

  std::string failure_event(std::string_view message) override {
    return has_begun_ ? ollama_error_body(message) + '\n' : "";
  }

 private:
  /// Clients draw a bar for each digest.
  static std::string progress_line(const Pull::State& state, uint64_t done) {
    const JsonText line = JsonText::object({{"status", state.task},
                                            {"digest", "sha256:" + hex_digest(state.task)},
                                            {"total", state.total},
                                            {"completed", done}});
    return line.str() + '\n';
  }

  std::string progress_lines(const Pull::State& now) {
    if (now.task.empty() || now == reported_) return "";
    const Pull::State before = std::exchange(reported_, now);
    const bool missed_an_end = before.task != now.task && before.done < before.total;
    return (missed_an_end ? progress_line(before, before.total) : "") +
           progress_line(now, now.done);
  }

  std::shared_ptr<Pull> pull_;
  bool stream_;
  bool has_begun_ = false;
  Pull::State reported_;
};

void require_model_name(const Inquiry& inquiry) {
  if (inquiry.wanted.empty()) throw Error("\"model\" is required");
}

void require_management(const Inquiry& inquiry, const std::string& wish, std::string_view command) {
  if (inquiry.catalog.is_managed()) return;
  throw HttpError(501, format("{} is not supported without --manage-models; start the server with "
                              "that, or run `suri {}` on its machine",
                              wish, command));
}

/// A request's name must never be taken for a path on this machine, or for another host.
std::string hub_source(std::string_view name) {
  constexpr size_t kLongestName = 512;
  for (const std::string_view prefix : {"https://", "hf.co/", "huggingface.co/"}) {
    if (lower_case(name.substr(0, prefix.size())) == prefix) name.remove_prefix(prefix.size());
  }
  const auto is_plain = [](char c) {
    return is_letter_or_digit(c) || std::string_view("-_./:").find(c) != std::string_view::npos;
  };
  const std::string_view repository = name.substr(0, name.find(':'));
  if (name.size() > kLongestName || !std::ranges::all_of(name, is_plain) ||
      name.find("..") != name.npos || std::ranges::count(repository, '/') != 1 ||
      repository.starts_with('/')) {
    fail(
        "\"{:.200}\" names no model on Hugging Face, and suri has no other registry; write "
        "hf.co/owner/repo[:quant]",
        name);
  }
  return "https://huggingface.co/" + std::string(name);
}

}  // namespace

std::unique_ptr<Responder> pull(const Inquiry& inquiry) {
  require_model_name(inquiry);
  const bool stream = inquiry.body["stream"].flag_or(true);
  // Many clients pull their model each time that they start.
  if (const ModelHandle served = inquiry.catalog.named(inquiry.wanted)) {
    inquiry.catalog.find(served->name);  // throws if it cannot be loaded
    return respond(status_part(status_line("success"), stream, /*last=*/true));
  }
  require_management(inquiry, format("pulling \"{:.200}\", which is not served,", inquiry.wanted),
                     "pull");
  return std::make_unique<PullResponder>(
      inquiry.pulls.start(hub_source(inquiry.wanted), inquiry.catalog.options(), inquiry.wake),
      stream);
}

std::unique_ptr<Responder> remove(const Inquiry& inquiry) {
  require_management(inquiry, "deleting a model", "rm");
  require_model_name(inquiry);
  const ModelHandle model = inquiry.catalog.named(inquiry.wanted);
  if (!model) throw HttpError(404, format("model \"{:.200}\" not found", inquiry.wanted));
  if (!find_stored_model(model->source()))
    throw HttpError(403, model->name + " is not in the cache, so suri does not delete it");
  inquiry.pool.expire(*model);
  remove_stored_model(model->source());
  return respond({});
}

std::unique_ptr<Responder> refuse_management(const Inquiry& inquiry) {
  throw HttpError(501, inquiry.request.path +
                           " is not supported: requests cannot make or publish models; use `suri "
                           "convert` or `suri pull` on the server's machine");
}

}  // namespace suri::server::ollama
