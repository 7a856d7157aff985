#include <algorithm>
#include <cstdio>

#include "server/chat_fields.h"
#include "server/openai_choices.h"
#include "server/protocols.h"
#include "server/reply_fields.h"
#include "server/request_fields.h"

namespace suri::server {
namespace {

int64_t count_characters(std::string_view utf8) {
  return std::count_if(utf8.begin(), utf8.end(), [](char byte) { return (byte & 0xC0) != 0x80; });
}

/// A prompt that the reply repeats.
struct Echo {
  std::string text;
  std::vector<Token> tokens;
};

/// Names are keys, so fragments of characters must not all become U+FFFD.
std::string token_key(const Vocabulary& vocabulary, Token token) {
  std::string piece = vocabulary.piece(token);
  if (is_utf8(piece)) return piece;
  std::string escaped = "bytes:";
  for (const unsigned char byte : piece) {
    char code[5];
    std::snprintf(code, sizeof code, "\\x%02x", byte);
    escaped += code;
  }
  return escaped;
}

/// The likeliest tokens, and the chosen one.
JsonText alternatives_by_name(const Vocabulary& vocabulary, const GeneratedToken& step) {
  JsonText top = JsonText::object();
  bool listed = false;
  for (const TokenLogprob& other : step.top) {
    top.set(token_key(vocabulary, other.token), logprob_number(other.logprob));
    listed = listed || other.token == step.token;
  }
  if (!listed) top.set(token_key(vocabulary, step.token), logprob_number(step.logprob));
  return top;
}

/// The four parallel lists of a choice's `logprobs`. `offset` is where the next token begins in the
/// choice's text, in characters.
JsonText logprob_columns(const Vocabulary& vocabulary, const Echo& echo, const Choice& choice,
                         int64_t& offset) {
  JsonText names = JsonText::list();
  JsonText logprobs = JsonText::list();
  JsonText offsets = JsonText::list();
  const auto length = [&](Token token) { return count_characters(vocabulary.piece(token)); };
  const auto add = [&](Token token, const JsonText& logprob) {
    names.push(token_key(vocabulary, token));
    logprobs.push(logprob);
    offsets.push(std::max<int64_t>(offset, 0));
    offset += length(token);
  };

  // A prompt's tokens may spell more than its text, such as BOS. That all comes at the front.
  offset += count_characters(echo.text);
  for (const Token token : echo.tokens) offset -= length(token);
  const size_t echoed = echo.tokens.size();
  for (size_t i = 0; i < echoed; ++i) {
    add(echo.tokens[i],
        i == 0 ? JsonText() : logprob_number(choice.summary->prompt_logprobs[i - 1]));
  }
  const std::span<const GeneratedToken> steps = choice.tokens;
  for (const GeneratedToken& step : steps) add(step.token, logprob_number(step.logprob));

  // The engine ranks no alternatives within a prompt.
  const JsonText tops =
      JsonText::lazy_list(echoed + steps.size(), [&vocabulary, echoed, steps](size_t i) {
        return i < echoed ? JsonText() : alternatives_by_name(vocabulary, steps[i - echoed]);
      });
  return JsonText::object({{"tokens", names},
                           {"token_logprobs", logprobs},
                           {"top_logprobs", tops},
                           {"text_offset", offsets}});
}

class TextFormat final : public ChoicesFormat {
 public:
  /// `echoes` has an entry for each prompt, which is empty unless the request asks for `echo`.
  TextFormat(const Call& call, const Field& body, size_t choices_per_prompt,
             std::vector<Echo> echoes)
      : ChoicesFormat(call, body, {"cmpl-", "text_completion", "text_completion"},
                      choices_per_prompt),
        vocabulary_(call.model.vocabulary()),
        echoes_(std::move(echoes)),
        offsets_(echoes_.size() * choices_per_prompt) {}

  std::string start() override {
    std::string events;
    for (size_t i = 0; i < offsets_.size(); ++i) {
      const std::string& text = echoes_[i / choices_per_prompt()].text;
      if (!text.empty()) events += chunk(i, fields(i, {.text = text}, {}));
    }
    return events;
  }

 private:
  JsonText whole_fields(size_t index, const Choice& choice) override {
    return fields(index, echoes_[index / choices_per_prompt()], choice);
  }

  JsonText chunk_fields(size_t index, const Choice& news) override {
    return fields(index, {}, news);
  }

  JsonText fields(size_t index, const Echo& echo, const Choice& choice) {
    std::string text = echo.text;
    for (const ChatDelta& part : choice.parts) text += part.text;
    const JsonText logprobs =
        with_logprobs() ? logprob_columns(vocabulary_, echo, choice, offsets_[index]) : JsonText();
    return JsonText::object({{"text", text}, {"logprobs", logprobs}});
  }

  const Vocabulary& vocabulary_;
  std::vector<Echo> echoes_;
  std::vector<int64_t> offsets_;
};

std::vector<Token> read_completion_prompt(const Vocabulary& vocabulary, const Field& prompt,
                                          const Field& body) {
  if (const std::string_view suffix = body["suffix"].text_or(""); !suffix.empty()) {
    return vocabulary.infill_prompt({std::string(prompt.text()), std::string(suffix)});
  }
  return read_tokens(prompt.json(), prompt.path(), vocabulary,
                     {.add_special = body["add_bos_token"].flag_or(true), .parse_special = true});
}

}  // namespace

std::unique_ptr<Responder> openai_completions(const Call& call) {
  const Field body = Field::parse(call.request.body);
  const Vocabulary& vocabulary = call.model.vocabulary();
  Request settings = read_settings(call, body);
  read_output_format(body["response_format"], settings);
  settings.top_logprobs = read_top_logprobs(body);
  const bool stream = body["stream"].flag_or(false);
  const bool echo = body["echo"].flag_or(false);
  if (echo && !body["suffix"].text_or("").empty()) {
    throw Error(R"("echo" cannot be used with "suffix")");
  }
  if (echo && settings.top_logprobs) {
    if (stream) throw Error(R"("echo" with "logprobs" cannot be streamed; leave out "stream")");
    settings.score_prompt_from = 1;
  }

  const Field given = body["prompt"].required();
  const bool several = given.is_list() && given.size() > 0 && !given.holds_number();
  const size_t prompts = several ? given.size() : 1;
  const size_t count = read_choice_count(call, body, settings, prompts);
  std::vector<Echo> echoes(prompts);
  std::vector<ReplyPrompt> requests;
  for (size_t i = 0; i < prompts; ++i) {
    const Field prompt = several ? given.item(i) : given;
    settings.prompt = read_completion_prompt(vocabulary, prompt, body);
    if (echo) {
      echoes[i] = {
          prompt.is_text() ? std::string(prompt.text()) : vocabulary.detokenize(settings.prompt),
          settings.prompt};
    }
    requests.push_back({settings});
  }
  return generate_reply(call, requests, stream,
                        std::make_unique<TextFormat>(call, body, count, std::move(echoes)), count);
}

std::unique_ptr<Responder> openai_models(const Call& call) {
  static const int64_t created = unix_seconds();
  const Model& model = call.model;
  const JsonText meta = JsonText::object({{"n_ctx", model.memory().context},
                                          {"n_vocab", model.vocabulary().size()},
                                          {"n_params", model.info().parameters},
                                          {"size", model.info().file_bytes}});
  const JsonText entry = JsonText::object({{"id", call.model_name},
                                           {"object", "model"},
                                           {"created", created},
                                           {"owned_by", "suri"},
                                           {"meta", meta}});
  const std::string& path = call.request.path;
  const bool has_id = path.find("/models/") != std::string::npos && !path.ends_with("/models/");
  if (has_id) return respond({.data = entry.str()});
  return respond(
      {.data = JsonText::object({{"object", "list"}, {"data", JsonText::list_of(entry)}}).str()});
}

}  // namespace suri::server
