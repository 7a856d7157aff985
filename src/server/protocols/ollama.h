#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "server/http/json_text.h"
#include "server/protocols/route.h"

/// Ollama's routes, but for those that embed, and what they share.
namespace suri::server::ollama {

// In ollama_generate.cpp.
std::unique_ptr<Responder> generate(const Call& call);
std::unique_ptr<Responder> chat(const Call& call);
/// Answers a request to either of those that only asks for its model to be unloaded.
std::unique_ptr<Responder> unload(const Inquiry& inquiry);

// In ollama_models.cpp.
std::unique_ptr<Responder> version(const Inquiry& inquiry);
std::unique_ptr<Responder> tags(const Inquiry& inquiry);
std::unique_ptr<Responder> loaded(const Inquiry& inquiry);
std::unique_ptr<Responder> show(const Inquiry& inquiry);

// In ollama_management.cpp.
std::unique_ptr<Responder> pull(const Inquiry& inquiry);
std::unique_ptr<Responder> remove(const Inquiry& inquiry);
std::unique_ptr<Responder> refuse_management(const Inquiry& inquiry);

/// Every name that Ollama lists has a tag.
std::string tagged(const std::string& name);

/// The name that a reply gives its model: the request's, if it has one.
std::string reply_name(const Field& body, const std::string& model_name);

/// The SHA-256 of `text`, in hexadecimal.
std::string hex_digest(std::string_view text);

/// RFC 3339, in UTC.
std::string timestamp(double unix_time);
/// The time that is this many seconds from now.
std::string timestamp_in(double seconds);

int64_t nanoseconds(double seconds);

/// `keep_alive`, if it is there and is not for ever.
std::optional<ModelPool::Seconds> read_keep_alive(const Field& body);
/// Applies it to the request's model.
void keep_alive(const Call& call);

/// `options.num_ctx`, or the server's context if there is none. As in Ollama, it is no more than
/// the model was trained for. It may be more than the server has.
int wanted_context(const Call& call);

/// Adds `total_duration`, which ends now, and `load_duration`.
JsonText& add_durations(JsonText& reply, const ModelPool::Lease& lease);

}  // namespace suri::server::ollama
