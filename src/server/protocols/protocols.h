#pragma once

#include "server/protocols/route.h"

/// The routes of the OpenAI and Anthropic protocols, and those that embed.
namespace suri::server {

/// POST /v1/chat/completions
std::unique_ptr<Responder> openai_chat(const Call& call);
/// POST /v1/completions
std::unique_ptr<Responder> openai_completions(const Call& call);
/// GET /v1/models
std::unique_ptr<Responder> openai_models(const Inquiry& inquiry);
/// GET /v1/models/{id}
std::unique_ptr<Responder> openai_model(const Inquiry& inquiry);
/// POST /v1/responses
std::unique_ptr<Responder> openai_responses(const Call& call);
/// POST /v1/messages
std::unique_ptr<Responder> anthropic_messages(const Call& call);
/// POST /v1/messages/count_tokens
std::unique_ptr<Responder> anthropic_count_tokens(const Call& call);
/// POST /v1/embeddings and /api/extra/embeddings
std::unique_ptr<Responder> openai_embeddings(const Call& call);
/// POST /embedding and /embeddings
std::unique_ptr<Responder> llama_embedding(const Call& call);
/// POST /api/embed
std::unique_ptr<Responder> ollama_embed(const Call& call);
/// POST /api/embeddings
std::unique_ptr<Responder> ollama_embeddings(const Call& call);
/// POST /v1/rerank, /rerank, /v1/reranking and /reranking
std::unique_ptr<Responder> rerank(const Call& call);
/// POST /apply-template
std::unique_ptr<Responder> apply_template(const Call& call);

}  // namespace suri::server
