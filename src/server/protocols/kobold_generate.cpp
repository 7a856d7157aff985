// Generating, and the routes through which a client follows or aborts its generation.

#include <algorithm>
#include <mutex>

#include "base/error.h"
#include "server/http/error_body.h"
#include "server/protocols/chat_fields.h"
#include "server/protocols/instruct_tags.h"
#include "server/protocols/kobold.h"
#include "server/protocols/reply_fields.h"
#include "server/protocols/sampler_order.h"
#include "suri/fitting.h"

namespace suri::server {

struct Transcript {
  /// The model may be unloaded while this is kept. Absent unless there are log-probabilities.
  std::optional<Vocabulary> vocabulary;
  std::mutex mutex;
  std::string text;
  std::vector<GeneratedToken> tokens;
};

namespace kobold {
namespace {

/// KoboldCpp's number.
constexpr int kListedAlternatives = 5;
/// A key is kept with its transcript after the request has gone.
constexpr size_t kMaxGenkeyBytes = 256;
/// With less, the story would be cut to a few words.
constexpr int kLeastTokensBesideImages = 64;

/// Chat's list and a text completion's lists together. Both arguments must outlast it.
JsonText logprobs_object(const Vocabulary& vocabulary, const Choice& choice) {
  int64_t offset = 0;
  return logprob_columns(vocabulary, {}, choice, offset)
      .set("content", logprob_list(vocabulary, choice.tokens, false));
}

JsonText one_result(const JsonText& result) {
  return JsonText::object({{"results", JsonText::list_of(result)}});
}

class StoryFormat final : public ReplyFormat {
 public:
  StoryFormat(const Call& call, bool with_logprobs)
      : trims_stop_(call.body["trim_stop"].flag_or(true)) {
    if (with_logprobs) transcript_->vocabulary = call.model.vocabulary();
    call.job->publish(transcript_, call.client);
  }

  void observe(const Choice& news) override {
    const std::lock_guard lock(transcript_->mutex);
    transcript_->text += text_of(news);
    if (!transcript_->vocabulary) return;
    transcript_->tokens.insert(transcript_->tokens.end(), news.tokens.begin(), news.tokens.end());
  }

  JsonText whole(std::span<const Choice> choices) override {
    const Choice& choice = choices.front();
    const std::optional<Vocabulary>& vocabulary = transcript_->vocabulary;
    return one_result(JsonText::object(
        {{"text", text_of(choice)},
         {"finish_reason", finish_reason(choice)},
         {"logprobs", vocabulary ? logprobs_object(*vocabulary, choice) : JsonText()},
         {"prompt_tokens", choice.summary->prompt_tokens},
         {"completion_tokens", choice.summary->generated_tokens}}));
  }

  std::string start() override { return ""; }

  std::string update(size_t /*choice*/, const Choice& news) override {
    const std::string text = text_of(news);
    return text.empty() ? "" : event(JsonText::object(), text, nullptr);
  }

  std::string end(std::span<const Choice> choices) override {
    return event(JsonText::object(), "", finish_reason(choices.front()));
  }

  std::string ping(size_t /*index*/, const Choice& /*choice*/) override {
    return event(JsonText::object(), "", nullptr);
  }

  std::string failure(std::string_view message, bool stream) override {
    const std::string body = kobold_error_body(500, message);
    return stream ? event(JsonText::verbatim(body), "", "error") : body;
  }

 private:
  static const char* finish_reason(const Choice& choice) {
    return choice.cut_short() ? "length" : "stop";
  }

  static std::string event(JsonText fields, std::string_view text, const JsonText& reason) {
    return reply_event("message", fields.set("token", text).set("finish_reason", reason));
  }

  std::string text_of(const Choice& choice) const {
    const bool stopped = choice.summary && choice.summary->reason == FinishReason::stop_string;
    return choice.text() + (stopped && !trims_stop_ ? choice.summary->detail : "");
  }

  bool trims_stop_;
  std::shared_ptr<Transcript> transcript_ = std::make_shared<Transcript>();
};

std::vector<Token> story_prompt(const Vocabulary& vocabulary, const std::string& memory,
                                const std::string& story, size_t room) {
  constexpr TokenizeOptions kWithSpecial{.add_special = true, .parse_special = true};
  std::vector<Token> whole = vocabulary.tokenize(memory + story, kWithSpecial);
  if (whole.size() <= room) return whole;
  // Apart, so that no token spans the two, and the memory's stay the same whatever follows them.
  return fit_story(vocabulary.tokenize(memory, kWithSpecial),
                   vocabulary.tokenize(story, {.add_special = false, .parse_special = true}), room,
                   vocabulary);
}

/// Starts the prompt with the request's images, and returns the context that they leave.
int add_images(const Call& call, int context, Request& request) {
  for (const Image& image : call.images.read_list(call.body["images"])) {
    call.model.vocabulary().add_image(image, request);
  }
  const int left = context - static_cast<int>(request.prompt.size());
  if (!request.images.empty() && left < kLeastTokensBesideImages) {
    fail(
        "the images leave no room for the story in a context of {} tokens{}; send fewer, or raise "
        "\"max_context_length\" and the server's -c",
        context, call.images.note_on(request.images));
  }
  return left;
}

/// Puts `text` after the images, as KoboldCpp does, but for its BOS.
void add_story(std::span<const Token> text, const Vocabulary& vocabulary, Request& request) {
  const std::span<const Token> bos = leading_bos(text, vocabulary);
  replace_start(0, bos, request);
  std::vector<Token>& prompt = request.prompt;
  prompt.insert(prompt.end(), text.begin() + std::ssize(bos), text.end());
  // A new story has no text, and a model needs a token to start from.
  if (prompt.empty()) prompt.push_back(vocabulary.bos().value_or(vocabulary.eos().value_or(0)));
}

/// Puts the tags in stop strings too, less the blanks around them, which a model may leave out.
void fill_stops(InstructTags& tags, Request& request) {
  for (std::string& stop : request.stop) {
    const std::string filled = tags.fill(stop);
    const size_t first = filled.find_first_not_of(" \n");
    if (filled == stop || first == filled.npos) continue;
    stop = filled.substr(first, filled.find_last_not_of(" \n") + 1 - first);
  }
}

std::unique_ptr<Responder> start_story(const Call& call, bool stream) {
  // Clients pass on what a form's boxes hold, and KoboldCpp converts it.
  const Field body = call.body.with_quoted_numbers();
  const Vocabulary& vocabulary = call.model.vocabulary();
  if (call.job->key().size() > kMaxGenkeyBytes) {
    body["genkey"].reject(format("at most {} bytes", kMaxGenkeyBytes));
  }
  Request request = read_settings(call, body, kKoboldApi);
  // KoboldCpp takes a JSON Schema in this field too. No GBNF starts with a brace.
  if (request.grammar.starts_with('{')) std::swap(request.grammar, request.json_schema);
  if (!request.sampling.order) set_kobold_order(request.sampling);
  request.ignore_eos = body["bypass_eos"].flag_or(false) || request.ignore_eos;
  if (body["singleline"].flag_or(false)) request.stop.emplace_back("\n");
  const Field logprobs = body["logprobs"];
  if (logprobs.is_number() ? logprobs.whole_or(0) > 0 : logprobs.flag_or(false)) {
    request.top_logprobs = kListedAlternatives;
  }

  std::string memory(body["memory"].text_or(""));
  std::string story(body["prompt"].text_or(""));
  if (body["replace_instruct_placeholders"].flag_or(true)) {
    InstructTags tags(vocabulary);
    memory = tags.fill(memory);
    story = tags.fill(story);
    fill_stops(tags, request);
  }

  int context = call.model.memory().context;
  for (const std::string_view key : {"max_context_length", "num_ctx", "truncation_length"}) {
    const int asked = body[key].whole_or(0);
    if (asked > 0) context = std::min(context, std::max(asked, 2));
  }
  int length = body["max_length"].whole_or(request.max_tokens);
  if (length < 0) length = default_length(call.defaults, context);
  const int left = add_images(call, context, request);
  // As in KoboldCpp, the text is sure of a fifth of the context.
  const int room = std::max(left - std::max(length, 1), (left + 4) / 5);
  add_story(story_prompt(vocabulary, memory, story, room), vocabulary, request);
  request.max_tokens = std::min(length, context - static_cast<int>(request.prompt.size()));

  auto format = std::make_unique<StoryFormat>(call, request.top_logprobs.has_value());
  return generate_reply(call, std::move(request), stream, std::move(format));
}

/// Writes the log-probabilities that a transcript had when it was asked for them.
class LogprobsResponder final : public Responder {
 public:
  LogprobsResponder(Vocabulary vocabulary, std::vector<GeneratedToken> tokens)
      : vocabulary_(std::move(vocabulary)),
        choice_{.tokens = std::move(tokens)},
        reply_(
            respond_json(JsonText::object({{"logprobs", logprobs_object(vocabulary_, choice_)}}))) {
  }

  std::optional<ResponsePart> poll() override { return reply_->poll(); }
  size_t held_bytes() const override { return token_bytes_ + reply_->held_bytes(); }

 private:
  Vocabulary vocabulary_;
  Choice choice_;
  size_t token_bytes_ = bytes_of(choice_.tokens);
  std::unique_ptr<Responder> reply_;
};

}  // namespace

int default_length(const Request& defaults, int context) {
  constexpr int kUsualLength = 512;
  return defaults.max_tokens >= 0 ? defaults.max_tokens : std::clamp(context / 4, 1, kUsualLength);
}

std::unique_ptr<Responder> generate(const Call& call) { return start_story(call, false); }

std::unique_ptr<Responder> generate_stream(const Call& call) { return start_story(call, true); }

std::unique_ptr<Responder> check(const Inquiry& inquiry) {
  std::string text;
  if (const auto transcript = inquiry.jobs.transcript({inquiry.request, inquiry.body})) {
    const std::lock_guard lock(transcript->mutex);
    text = transcript->text;
  }
  return respond_json(one_result(JsonText::object({{"text", text}})));
}

std::unique_ptr<Responder> last_logprobs(const Inquiry& inquiry) {
  const auto transcript = inquiry.jobs.transcript({inquiry.request, inquiry.body});
  if (!transcript || !transcript->vocabulary) {
    return respond_json(JsonText::object({{"logprobs", nullptr}}));
  }
  std::unique_lock lock(transcript->mutex);
  std::vector<GeneratedToken> tokens = transcript->tokens;
  lock.unlock();
  return std::make_unique<LogprobsResponder>(*transcript->vocabulary, std::move(tokens));
}

std::unique_ptr<Responder> abort(const Inquiry& inquiry) {
  // KoboldCpp answers with strings.
  const char* done = inquiry.jobs.abort({inquiry.request, inquiry.body}) ? "true" : "false";
  return respond_json(JsonText::object({{"success", done}, {"done", done}}));
}

}  // namespace kobold
}  // namespace suri::server
