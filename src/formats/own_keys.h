#pragma once

#include <string_view>

/// What a checkpoint can say about its model and GGUF's own keys cannot. Conversion writes these
/// keys, and docs/files.md describes each.
namespace suri::own_key {

constexpr std::string_view kPrefix = "suri.";

constexpr std::string_view kDefaultContext = "suri.default_context_length";
constexpr std::string_view kFixedContext = "suri.fixed_context";
constexpr std::string_view kPromptNames = "suri.embedding.prompt_names";
constexpr std::string_view kPrompts = "suri.embedding.prompts";
constexpr std::string_view kDefaultPromptName = "suri.embedding.default_prompt_name";
constexpr std::string_view kPoolsPrompt = "suri.embedding.pools_prompt";
constexpr std::string_view kRelevantLabel = "suri.rerank.relevant_label";

constexpr std::string_view kAll[] = {kDefaultContext,    kFixedContext, kPromptNames,  kPrompts,
                                     kDefaultPromptName, kPoolsPrompt,  kRelevantLabel};

}  // namespace suri::own_key
