#include "server/protocols/reply.h"

#include <algorithm>
#include <ctime>
#include <random>
#include <utility>

#include "base/format.h"

namespace suri::server {
namespace {

bool extends_part(const ChatDelta& delta, const ChatDelta& part) {
  using Kind = ChatDelta::Kind;
  return delta.kind == Kind::arguments || (delta.kind == part.kind && delta.kind != Kind::call);
}

size_t bytes_of_scores(const Summary& summary) {
  size_t bytes = std::span(summary.prompt_logprobs).size_bytes();
  for (const std::vector<TokenLogprob>& top : summary.prompt_top) {
    bytes += sizeof(std::vector<TokenLogprob>) + std::span(top).size_bytes();
  }
  return bytes;
}

struct ChoiceSource {
  /// What a slow reader has let pile up is taken a little at a time if it has alternatives, which
  /// take far more room as text.
  std::optional<Update> poll_some() {
    constexpr size_t kAlternativesPerEvent = 256;
    if (!backlog) {
      backlog = generation.poll();
      taken = 0;
      backlog_bytes = backlog ? bytes_of(backlog->tokens) : 0;
    }
    if (!backlog) return std::nullopt;
    Update some{.parts = std::exchange(backlog->parts, {}),
                .progress = std::exchange(backlog->progress, {})};
    for (size_t listed = 0; taken < backlog->tokens.size(); ++taken) {
      if (listed >= kAlternativesPerEvent) return some;
      listed += some.tokens.emplace_back(std::move(backlog->tokens[taken])).top.size();
    }
    some.summary = std::exchange(backlog, {})->summary;
    return some;
  }

  Generation generation;
  std::optional<Update> backlog;
  size_t taken = 0;
  size_t backlog_bytes = 0;
};

class ReplyResponder final : public Responder {
 public:
  ReplyResponder(const Call& call, Request request, bool stream,
                 std::unique_ptr<ReplyFormat> format, Fanout fanout)
      : metrics_(call.metrics),
        record_(call.record),
        client_(call.client),
        job_(call.job),
        vocabulary_(call.model.vocabulary()),
        stream_(stream),
        format_(std::move(format)) {
    for (Generation& generation : call.generate_all(std::move(request), std::move(fanout))) {
      sources_.push_back({std::move(generation)});
    }
    choices_.resize(sources_.size());
    unfinished_ = sources_.size();
  }

  std::optional<ResponsePart> poll() override {
    if (whole_) return ResponsePart{.data = whole_->next(), .last = whole_->done()};
    std::string events = stream_ && !std::exchange(started_, true) ? format_->start() : "";
    for (size_t i = 0; i < choices_.size(); ++i) {
      if (job_->aborted()) sources_[i].generation.cancel();
      // No wake-up comes for a backlog, so it is worked through until there is something to send.
      do {
        if (const std::optional<std::string> error = advance(i, events)) {
          return abort(events, *error);
        }
      } while (events.empty() && sources_[i].backlog);
    }

    if (unfinished_ == 0 && !stream_) {
      whole_.emplace(format_->whole(choices_));
      return poll();
    }
    if (unfinished_ == 0) events += format_->end(choices_);
    if (events.empty()) return std::nullopt;
    return stream_part(std::move(events), unfinished_ == 0);
  }

  std::optional<ResponsePart> ping() override {
    if (!stream_) return std::nullopt;
    size_t index = 0;
    while (choices_[index].summary) ++index;
    return stream_part(format_->ping(index, choices_[index]), false);
  }

  std::string failure_event(std::string_view message) override {
    return stream_ ? format_->failure(message, true) : "";
  }

  size_t held_bytes() const override {
    size_t bytes = choice_bytes_ + (whole_ ? whole_->held_bytes() : 0);
    for (const ChoiceSource& source : sources_) bytes += source.backlog ? source.backlog_bytes : 0;
    return bytes;
  }

 private:
  ResponsePart stream_part(std::string events, bool last) const {
    return {.data = std::move(events),
            .event_stream = true,
            .last = last,
            .json_lines = format_->streams_json_lines()};
  }

  ResponsePart abort(const std::string& events, std::string_view message) {
    record_.error = message;
    std::string failure = format_->failure(message, stream_);
    if (stream_) return stream_part(events + failure, true);
    return {.data = std::move(failure), .status = 500};
  }

  /// Takes a choice's next update, if it has one. Returns the error that ended it, if one did.
  std::optional<std::string> advance(size_t index, std::string& events) {
    if (choices_[index].summary) return std::nullopt;
    ChoiceSource& source = sources_[index];
    std::optional<Update> update = stream_ ? source.poll_some() : source.generation.poll();
    if (!update) return std::nullopt;
    if (const std::optional<Summary>& summary = update->summary) {
      --unfinished_;
      metrics_.record(*summary, client_);
      record_.add(*summary);
      if (summary->reason == FinishReason::error) return summary->detail;
      if (summary->reason == FinishReason::cancelled && !job_->aborted()) {
        return "the server stopped before the reply was finished";
      }
    }
    const Choice news = take(index, std::move(*update));
    format_->observe(news);
    if (stream_) events += format_->update(index, news);
    return std::nullopt;
  }

  /// Adds an update to its choice, and returns what is new.
  Choice take(size_t index, Update update) {
    Choice news{.parts = std::move(update.parts),
                .tokens = std::move(update.tokens),
                .summary = std::move(update.summary),
                .progress = update.progress};
    if (news.summary && news.summary->reason == FinishReason::end_of_text && !news.tokens.empty() &&
        vocabulary_.ends_reply(news.tokens.back().token)) {
      news.end_token = news.tokens.back().token;
      if (!format_->lists_end_token()) news.tokens.pop_back();
    }

    Choice& choice = choices_[index];
    for (const ChatDelta& delta : news.parts) {
      if (!choice.parts.empty() && extends_part(delta, choice.parts.back())) {
        choice.parts.back().text += delta.text;
        choice.parts.back().is_broken = delta.is_broken;
      } else {
        choice.parts.push_back(delta);
      }
      if (delta.kind == ChatDelta::Kind::call) choice.calls_tools = true;
      choice_bytes_ += delta.text.size();
    }
    if (!stream_) {
      choice.tokens.insert(choice.tokens.end(), news.tokens.begin(), news.tokens.end());
      choice_bytes_ += bytes_of(news.tokens);
    }
    if (news.summary) choice_bytes_ += bytes_of_scores(*news.summary);
    choice.end_token = news.end_token;
    choice.summary = news.summary;
    news.calls_tools = choice.calls_tools;
    return news;
  }

  Metrics& metrics_;
  RequestRecord& record_;
  const std::string& client_;
  const Job* job_;
  const Vocabulary& vocabulary_;
  bool stream_;
  bool started_ = false;
  std::unique_ptr<ReplyFormat> format_;
  std::vector<Choice> choices_;
  size_t choice_bytes_ = 0;
  size_t unfinished_ = 0;
  std::vector<ChoiceSource> sources_;
  std::optional<JsonParts> whole_;
};

class JsonResponder final : public Responder {
 public:
  explicit JsonResponder(JsonText value) : parts_(std::move(value)) {}

  std::optional<ResponsePart> poll() override {
    return ResponsePart{.data = parts_.next(), .last = parts_.done()};
  }

  size_t held_bytes() const override { return parts_.held_bytes(); }

 private:
  JsonParts parts_;
};

}  // namespace

bool Choice::cut_short() const {
  return summary->reason == FinishReason::max_tokens ||
         summary->reason == FinishReason::context_full;
}

std::string Choice::text(ChatDelta::Kind kind) const {
  std::string joined;
  for (const ChatDelta& part : parts) {
    if (part.kind == kind) joined += part.text;
  }
  return joined;
}

std::string BlockFormat::update(size_t /*choice*/, const Choice& news) {
  std::string events;
  for (const ChatDelta& delta : news.parts) {
    if (!open_part_ || !extends_part(delta, *open_part_)) {
      if (open_part_) events += close(opened_ - 1, *open_part_, false);
      open_part_ = delta;
      open_part_->text.clear();
      events += open(opened_++, *open_part_);
    }
    open_part_->is_broken = delta.is_broken;
    if (delta.text.empty()) continue;
    open_part_->text += delta.text;
    events += fill(opened_ - 1, open_part_->kind, delta.text);
  }
  if (news.summary && open_part_) events += close(opened_ - 1, *open_part_, news.cut_short());
  return events;
}

std::unique_ptr<Responder> generate_reply(const Call& call, Request request, bool stream,
                                          std::unique_ptr<ReplyFormat> format, Fanout fanout) {
  return std::make_unique<ReplyResponder>(call, std::move(request), stream, std::move(format),
                                          std::move(fanout));
}

size_t bytes_of(std::span<const GeneratedToken> tokens) {
  size_t bytes = tokens.size_bytes();
  for (const GeneratedToken& token : tokens) bytes += std::span(token.top).size_bytes();
  return bytes;
}

std::string new_reply_id(std::string_view prefix) {
  std::random_device random;
  return format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

int64_t unix_seconds() { return std::time(nullptr); }

std::unique_ptr<Responder> respond_json(JsonText value) {
  return std::make_unique<JsonResponder>(std::move(value));
}

std::string reply_event(std::string_view name, const JsonText& data) {
  return (name.empty() ? "" : format("event: {}\n", name)) + "data: " + data.str() + "\n\n";
}

}  // namespace suri::server
