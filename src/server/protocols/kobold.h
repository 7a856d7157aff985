#pragma once

#include "server/protocols/route.h"

/// The routes of KoboldAI and KoboldCpp.
namespace suri::server::kobold {

// In kobold_generate.cpp.
std::unique_ptr<Responder> generate(const Call& call);
std::unique_ptr<Responder> generate_stream(const Call& call);
std::unique_ptr<Responder> check(const Inquiry& inquiry);
std::unique_ptr<Responder> last_logprobs(const Inquiry& inquiry);
std::unique_ptr<Responder> abort(const Inquiry& inquiry);

// In kobold_routes.cpp.
std::unique_ptr<Responder> api_version(const Inquiry& inquiry);
std::unique_ptr<Responder> features(const Inquiry& inquiry);
std::unique_ptr<Responder> model_name(const Inquiry& inquiry);
std::unique_ptr<Responder> max_length(const Inquiry& inquiry);
std::unique_ptr<Responder> max_context(const Inquiry& inquiry);
std::unique_ptr<Responder> soft_prompt(const Inquiry& inquiry);
std::unique_ptr<Responder> soft_prompts(const Inquiry& inquiry);
std::unique_ptr<Responder> performance(const Inquiry& inquiry);
std::unique_ptr<Responder> count_tokens(const Call& call);
std::unique_ptr<Responder> detokenize(const Call& call);
std::unique_ptr<Responder> refuse_conversion(const Inquiry& inquiry);

/// The `max_length` of a request that has none.
int default_length(const Request& defaults, int context);

}  // namespace suri::server::kobold
