// /completion and /infill, which differ only in how the prompt is made.

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

#include "base/error.h"
#include "server/http/error_body.h"
#include "server/http/json.h"
#include "server/http/json_text.h"
#include "server/protocols/chat_fields.h"
#include "server/protocols/line_limits.h"
#include "server/protocols/llama_protocol.h"
#include "server/protocols/reply.h"
#include "server/protocols/reply_fields.h"
#include "server/protocols/request_fields.h"

namespace suri::server::llama {
namespace {

constexpr const char* kProbabilitiesKey = "completion_probabilities";
constexpr StringLimits kPathLimits{256, 256};

const char* stop_type(FinishReason reason) {
  if (reason == FinishReason::end_of_text) return "eos";
  return reason == FinishReason::stop_string ? "word" : "limit";
}

/// The values at `paths`, such as "timings/prompt_n", each under its path as a flat key.
Json select_paths(const Json& fields, const std::vector<std::string>& paths) {
  Json selected = Json::object();
  for (const std::string& path : paths) {
    const Json* value = &fields;
    for (size_t begin = 0; value != nullptr && begin <= path.size();) {
      const size_t end = std::min(path.find('/', begin), path.size());
      const auto found = value->find(std::string_view(path).substr(begin, end - begin));
      value = found == value->end() ? nullptr : &*found;
      begin = end + 1;
    }
    if (value != nullptr && !selected.contains(path)) selected[path] = *value;
  }
  return selected;
}

/// The fields of a request that shape its reply but not its tokens.
struct ReplyShape {
  explicit ReplyShape(const Field& body) {
    body["stream"].read(stream);
    body["return_tokens"].read(return_tokens);
    body["n_indent"].read(min_indent);
    body["t_max_predict_ms"].read(max_milliseconds);
    const Field listed = body["response_fields"];
    if (listed.is_text() || !listed.is_blank()) paths = strings_in(listed, kPathLimits);
  }

  bool stream = false;
  bool return_tokens = false;
  int min_indent = 0;
  int max_milliseconds = 0;
  std::optional<std::vector<std::string>> paths;
};

class CompletionResponder final : public Responder {
 public:
  CompletionResponder(const Call& call, const Request& request, ReplyShape shape)
      : vocabulary_(call.model.vocabulary()),
        model_name_(call.model_name),
        metrics_(call.metrics),
        record_(call.record),
        client_(call.client),
        shape_(std::move(shape)),
        lines_(shape_.min_indent, shape_.max_milliseconds),
        with_probabilities_(request.top_logprobs.has_value()),
        prompt_(request.prompt),
        settings_(generation_settings(request)),
        generation_(call.generate(request)) {}

  std::optional<ResponsePart> poll() override {
    ResponsePart part{.event_stream = shape_.stream};
    if (!writer_ && !take_update(part)) return std::nullopt;
    if (writer_) {
      part.data += writer_->next();
      if (writer_->done()) writer_.reset();
    }
    if (!writer_) part.data += std::exchange(after_probabilities_, {});
    part.last = finished_ && !writer_;
    return part;
  }

  std::optional<ResponsePart> ping() override {
    if (!shape_.stream) return std::nullopt;
    ResponsePart part{.event_stream = true, .last = false};
    write(take_fields(false), false, part.data);
    return part;
  }

  std::string failure_event(std::string_view message) override {
    return shape_.stream && !writer_ ? error_event(message) : "";
  }

  size_t held_bytes() const override {
    return std::span(prompt_).size_bytes() + content_.size() + step_bytes_ +
           after_probabilities_.size() + (writer_ ? writer_->held_bytes() + written_bytes_ : 0);
  }

 private:
  static std::string error_event(std::string_view message) {
    return "data: " + error_body(500, message) + "\n\n";
  }

  /// False if there is nothing to send yet.
  bool take_update(ResponsePart& part) {
    std::optional<Update> update = generation_.poll();
    if (!update) return false;
    if (update->progress) {
      Json fields = take_fields(false);
      fields["prompt_progress"] = parse_value(progress_text(*update->progress).str());
      write(fields, false, part.data);
    }
    gather(*update);
    if (shape_.stream && (!content_.empty() || !steps_.empty())) {
      write(take_fields(false), true, part.data);
    }
    if (!update->summary) return shape_.stream;

    finished_ = true;
    Summary& summary = *update->summary;
    metrics_.record(summary, client_);
    record_.add(summary);
    if (lines_.reached()) summary.reason = FinishReason::max_tokens;
    if (summary.reason == FinishReason::error || summary.reason == FinishReason::cancelled) {
      record_.error = summary.detail;
      if (!shape_.stream) throw HttpError(500, summary.detail);
      after_probabilities_ += error_event(summary.detail);
      return true;
    }
    const Json fields = final_fields(summary);
    std::string& out = shape_.stream ? after_probabilities_ : part.data;
    if (const auto& paths = shape_.paths) {
      const bool listed = std::count(paths->begin(), paths->end(), kProbabilitiesKey) > 0;
      write(select_paths(fields, *paths), listed, out);
    } else {
      write(fields, true, out);
    }
    return true;
  }

  void gather(Update& update) {
    if (lines_.reached()) return;
    const std::string_view text = lines_.keep(update.text);
    content_ += text;
    has_new_line_ = has_new_line_ || text.find('\n') != text.npos;
    kept_bytes_ += text.size();
    for (GeneratedToken& step : update.tokens) {
      // How far the model ran past a line limit depends on timing, so those tokens are dropped.
      if (lines_.reached() && spelled_bytes_ >= kept_bytes_) break;
      spelled_bytes_ += vocabulary_.piece(step.token).size();
      step_bytes_ += bytes_of({&step, 1});
      steps_.push_back(std::move(step));
      ++predicted_;
    }
    if (lines_.reached()) generation_.cancel();
  }

  /// Writes one object or event. One with probabilities is left to `writer_`.
  void write(const Json& fields, bool list_probabilities, std::string& out) {
    std::vector<GeneratedToken> steps = std::exchange(steps_, {});
    const size_t bytes = std::exchange(step_bytes_, 0);
    const std::string end = shape_.stream ? "\n\n" : "";
    if (shape_.stream) out += "data: ";
    if (!list_probabilities || !with_probabilities_ || steps.empty()) {
      out += dump(fields) + end;
      return;
    }
    written_steps_ = std::move(steps);
    written_bytes_ = bytes;
    writer_.emplace(JsonText::verbatim(dump(fields))
                        .set(kProbabilitiesKey, logprob_list(vocabulary_, written_steps_, true)));
    after_probabilities_ = end;
  }

  Json take_fields(bool stop) {
    std::vector<Token> tokens;
    if (shape_.return_tokens || shape_.stream) {
      for (const GeneratedToken& step : steps_) tokens.push_back(step.token);
    }
    return {{"index", 0},
            {"content", std::exchange(content_, {})},
            {"tokens", tokens},
            {"stop", stop},
            {"id_slot", -1},
            {"tokens_predicted", predicted_},
            {"tokens_evaluated", prompt_.size()}};
  }

  Json final_fields(const Summary& summary) {
    settings_["seed"] = summary.seed;
    settings_["stream"] = shape_.stream;
    Json fields = take_fields(true);
    fields["model"] = model_name_;
    fields["prompt"] = vocabulary_.detokenize(prompt_);
    fields["generation_settings"] = std::move(settings_);
    fields["has_new_line"] = has_new_line_;
    fields["truncated"] =
        summary.reason == FinishReason::context_full || summary.context_shifts > 0;
    fields["stop_type"] = stop_type(summary.reason);
    fields["stopping_word"] = summary.reason == FinishReason::stop_string ? summary.detail : "";
    fields["tokens_cached"] = summary.prompt_tokens + std::max(summary.generated_tokens - 1, 0);
    fields["timings"] = parse_value(timings_text(summary).str());
    return fields;
  }

  const Vocabulary& vocabulary_;
  const std::string& model_name_;
  Metrics& metrics_;
  RequestRecord& record_;
  std::string client_;
  ReplyShape shape_;
  LineLimits lines_;
  bool with_probabilities_;
  std::vector<Token> prompt_;
  Json settings_;
  /// These two hold what has not been written yet.
  std::string content_;
  std::vector<GeneratedToken> steps_;
  /// An object with probabilities, which is written a part at a time, and the tokens in it.
  std::optional<JsonParts> writer_;
  std::vector<GeneratedToken> written_steps_;
  std::string after_probabilities_;
  /// Of `steps_` and of `written_steps_`.
  size_t step_bytes_ = 0;
  size_t written_bytes_ = 0;
  size_t predicted_ = 0;
  size_t kept_bytes_ = 0;
  size_t spelled_bytes_ = 0;
  bool has_new_line_ = false;
  bool finished_ = false;
  Generation generation_;
};

/// Reads {"prompt_string", "multimodal_data"}, whose text has a marker for each image.
Message read_marked_prompt(const Field& prompt, ImageReader& reader) {
  std::string_view text = prompt["prompt_string"].text();
  const Field data = prompt["multimodal_data"];
  if (!data) return {.content = std::string(text)};
  const std::vector<Image> images = reader.read_list(data);
  Message marked;
  size_t markers = 0;
  for (size_t at = text.find(kMediaMarker); at != text.npos; at = text.find(kMediaMarker)) {
    marked.content += text.substr(0, at);
    if (markers < images.size()) marked.images.push_back({images[markers], marked.content.size()});
    ++markers;
    text.remove_prefix(at + kMediaMarker.size());
  }
  if (markers != images.size()) {
    fail(R"("prompt_string" needs a {} for each item of "{}", but has {} for {})", kMediaMarker,
         data.path(), markers, images.size());
  }
  marked.content += text;
  return marked;
}

void completion_prompt(const Call& call, Request& request) {
  const Field& body = call.body;
  const Vocabulary& vocabulary = call.model.vocabulary();
  Field prompt = body["prompt"];
  // To llama-server, a list with no token id in it is a list of prompts.
  if (prompt.is_list() && !prompt.is_blank() && !prompt.holds_number()) {
    if (prompt.size() > 1) throw Error("\"prompt\" lists several prompts; send one a request");
    prompt = prompt.item(0);
  }
  TokenizeOptions options{.add_special = true, .parse_special = true};
  body["add_bos_token"].read(options.add_special);
  if (prompt.is_object()) {
    add_raw_text(read_marked_prompt(prompt, call.images), options.add_special, vocabulary, request);
  } else {
    request.prompt = read_tokens(prompt, vocabulary, options);
  }
}

void cursor_prompt(const Call& call, Request& request) {
  const Field& body = call.body;
  InfillRequest code;
  code.prefix = body["input_prefix"].text();
  code.suffix = body["input_suffix"].text();
  code.prefix += body["prompt"].text_or("");
  for (const Field& item : body["input_extra"]) {
    code.files.push_back({.name = std::string(item["filename"].text_or("tmp")),
                          .text = std::string(item["text"].text())});
  }
  // The room left does not follow "n_predict", so that a warm-up caches what later requests use.
  code.max_prompt_tokens = call.model.memory().context * 3 / 4;
  request.prompt = call.model.vocabulary().infill_prompt(code);
}

template <class MakePrompt>
std::unique_ptr<Responder> start_completion(const Call& call, Api api, MakePrompt make_prompt) {
  const Field& body = call.body;
  const Vocabulary& vocabulary = call.model.vocabulary();
  Request request = read_settings(call, call.body, api);
  const Field logprobs = call.body["logprobs"];
  const int otherwise = logprobs.is_number() ? logprobs.whole_or(0) : int{logprobs.flag_or(false)};
  const int alternatives = call.body["n_probs"].whole_or(otherwise);
  if (alternatives > 0) request.top_logprobs = std::min(alternatives, vocabulary.size());
  ReplyShape shape(body);
  make_prompt(call, request);
  apply_context_limit(call, call.body, request.prompt.size(), request);
  return std::make_unique<CompletionResponder>(call, request, std::move(shape));
}

}  // namespace

std::unique_ptr<Responder> completion(const Call& call) {
  return start_completion(call, kLlamaApi, completion_prompt);
}

std::unique_ptr<Responder> infill(const Call& call) {
  return start_completion(call, kInfillApi, cursor_prompt);
}

}  // namespace suri::server::llama
