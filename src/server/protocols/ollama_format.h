#pragma once

#include <optional>
#include <string>
#include <vector>

#include "server/protocols/reply.h"

namespace suri::server::ollama {

/// /api/chat puts text in a `message`, and /api/generate in `response`.
enum class Shape { message, response };

/// What one line, or a whole reply, says.
struct Said {
  std::string content;
  std::string thinking;
  std::vector<JsonText> calls;

  bool empty() const { return content.empty() && thinking.empty() && calls.empty(); }
};

/// The fields that every line has. It is the last if there is a `done_reason`.
JsonText reply_line(Shape shape, const std::string& model, const Said& said,
                    std::string_view done_reason = {});

class LinesFormat final : public ReplyFormat {
 public:
  /// If there is a `context`, the last line has it, with the reply's tokens added.
  LinesFormat(const Call& call, Shape shape, bool with_logprobs,
              std::optional<std::vector<Token>> context);

  JsonText whole(std::span<const Choice> choices) override;
  std::string start() override { return ""; }
  std::string update(size_t choice, const Choice& news) override;
  std::string end(std::span<const Choice> choices) override;
  std::string ping(size_t index, const Choice& choice) override;
  std::string failure(std::string_view message, bool stream) override;
  void observe(const Choice& news) override;
  bool streams_json_lines() const override { return true; }

 private:
  /// Holds a tool call back until it is whole.
  Said take(const Choice& news);
  void close_call(Said& said, bool cut_short);
  JsonText last_line(const Said& said, const Choice& choice);
  JsonText& add_logprobs(JsonText& line, const Choice& news) const;

  const Vocabulary& vocabulary_;
  const ModelPool::Lease& lease_;
  Shape shape_;
  std::string model_;
  bool with_logprobs_;
  std::optional<std::vector<Token>> context_;
  std::optional<ChatDelta> open_call_;
  int calls_ = 0;
};

}  // namespace suri::server::ollama
