/* suri's C API. It is valid C99 and C++.
 *
 * Strings are UTF-8 and end with a zero byte. Nothing that is passed in is used after the call
 * returns, except by `suri_set_log_handler`. Every function may be called from any thread.
 *
 * A struct that begins with `size` may gain fields at its end. A caller's shorter struct gets the
 * defaults for the fields that it lacks, and a longer one is accepted if its extra bytes are zero.
 * Fill options with their `_init` function first. A null pointer to options means the defaults. */
#ifndef SURI_SURI_H
#define SURI_SURI_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)
/* NOLINTBEGIN(modernize-use-using, readability-identifier-naming) */

typedef enum suri_status {
  SURI_OK = 0,
  /** A file, a setting, a request or the machine is the cause. */
  SURI_FAILED = 1,
  /** A null pointer, a wrong `size`, or a flag or constant that does not exist. */
  SURI_INVALID_ARGUMENT = 2,
  /** The room that is needed has been reported, and nothing else was written. */
  SURI_BUFFER_TOO_SMALL = 3,
  SURI_OUT_OF_MEMORY = 4,
  /** The progress callback stopped the load. */
  SURI_CANCELLED = 5
} suri_status;

/** Why this thread's last failed call failed. It is valid until the thread's next failure. */
const char* suri_last_error(void);

/** Such as "1.2.3". */
const char* suri_version(void);

typedef enum suri_log_level { SURI_LOG_INFO = 0, SURI_LOG_WARNING = 1 } suri_log_level;

/** Receives one line at a time, from any thread. It must not call suri. */
typedef void (*suri_log_handler)(void* user, suri_log_level level, const char* message);

/** Null restores the default, which prints warnings to standard error. Once this returns, the
 * previous handler is not running and is not called again. */
suri_status suri_set_log_handler(suri_log_handler handler, void* user);

/* Models */

/** Requests from any number of threads are batched together. */
typedef struct suri_model suri_model;

/** Follows a download, a conversion or a load, in bytes. Returning nonzero stops it. */
typedef int (*suri_progress)(void* user, const char* task, uint64_t done, uint64_t total);

/** A LoRA adapter. */
typedef struct suri_adapter {
  /** A GGUF file, a PEFT folder or "owner/repo". */
  const char* source;
  /** Multiplies its effect, in requests that give no scales of their own. It is usually 1. */
  double scale;
} suri_adapter;

/** The fields are those of `suri::LoadOptions`. A null string is the default. */
typedef struct suri_load_options {
  size_t size;
  /** "auto", "cpu", "cuda[:N]", "vulkan[:N]" or "opencl[:N]". */
  const char* device;
  /** Zero is automatic, in these three. */
  int32_t threads;
  int32_t context;
  int32_t parallel;
  /** Negative is as many as fit. */
  int32_t gpu_layers;
  /** "f16", "bf16", "q8_0" or "q4_0". */
  const char* cache_type_k;
  const char* cache_type_v;
  /** Jinja source to use in place of the model's own. */
  const char* chat_template;
  /** A smaller model, for speculative decoding. */
  const char* draft_model;
  suri_progress progress;
  void* progress_user;
  /** Any load setting as "name=value", such as "vram_limit=6G". These win over the fields. */
  const char* const* settings;
  size_t setting_count;
  const suri_adapter* adapters;
  size_t adapter_count;
} suri_load_options;

suri_status suri_load_options_init(suri_load_options* options, size_t size);

/** `source` is a GGUF file, a Hugging Face folder or "owner/repo[:quant]". After a failure
 * `*model` is null. */
suri_status suri_model_load(const char* source, const suri_load_options* options,
                            suri_model** model);

/** Cancels the model's generations, which must still be freed. No other call may be using the
 * model. Null is ignored. */
void suri_model_free(suri_model* model);

typedef int32_t suri_token;

/** The strings live as long as the model. */
typedef struct suri_model_info {
  size_t size;
  const char* name;
  const char* architecture;
  const char* device;
  uint64_t parameters;
  int32_t context;
  int32_t vocabulary_size;
  int32_t embedding_width;
  /** Zero for an encoder. */
  int32_t can_generate;
  /** -1 if the model has none. */
  suri_token bos;
  suri_token eos;
  /** Nonzero if it has a projector, and so takes images. The setting "projector=FILE" names one. */
  int32_t can_see;
  int32_t adapter_count;
} suri_model_info;

/** Set `info->size` first. */
suri_status suri_model_get_info(const suri_model* model, suri_model_info* info);

/* Tokens. These functions set `*count` or `*length` to what the result needs, even if it exceeds
 * `capacity`. The buffer may be null if `capacity` is zero. */

enum {
  /** Add the tokens that the model wants around a text, such as BOS. */
  SURI_ADD_SPECIAL = 1,
  /** Read or write the text of control tokens, such as "<|im_end|>". */
  SURI_SPECIAL_TEXT = 2
};

suri_status suri_tokenize(const suri_model* model, const char* text, size_t length, uint32_t flags,
                          suri_token* tokens, size_t capacity, size_t* count);

/** Writes `*length` bytes, which need not be valid UTF-8, and a zero byte, so `capacity` must be
 * more than `*length`. The one flag is `SURI_SPECIAL_TEXT`. */
suri_status suri_detokenize(const suri_model* model, const suri_token* tokens, size_t count,
                            uint32_t flags, char* text, size_t capacity, size_t* length);

/* Generation */

/** A request in progress. Its output collects until it is taken. */
typedef struct suri_generation suri_generation;

typedef struct suri_logit_bias {
  suri_token token;
  /** Minus infinity bans the token. */
  float bias;
} suri_logit_bias;

/** A PNG, JPEG or WebP file, and its place in a prompt. */
typedef struct suri_image {
  /** Either the file's name, or else its bytes. The other is null. */
  const char* path;
  const void* bytes;
  size_t length;
  /** For `suri_chat`, the index of its message. Otherwise zero. */
  size_t message;
  /** How many bytes of that message or of the prompt come before it. For
   * `suri_generate_from_tokens`, how many tokens. */
  size_t offset;
} suri_image;

#define SURI_RANDOM_SEED UINT64_MAX

enum {
  /** Take from the model's file the settings that have no field here: XTC, Mirostat and the order
   * of the samplers. */
  SURI_MODEL_SAMPLERS = 1
};

/** The fields are those of `suri::Request` and `suri::SamplingOptions`. */
typedef struct suri_generate_options {
  size_t size;
  uint64_t seed;
  /** Negative runs until the model stops or the context is full. */
  int32_t max_tokens;
  int32_t ignore_eos;
  /** Zero takes the likeliest token. */
  float temperature;
  int32_t top_k;
  float top_p;
  float min_p;
  int32_t repeat_last_n;
  float repeat_penalty;
  float frequency_penalty;
  float presence_penalty;
  const suri_logit_bias* logit_bias;
  size_t logit_bias_count;
  /** The reply ends before the first of these to appear. */
  const char* const* stop;
  size_t stop_count;
  /** At most one of these: GBNF, or a JSON Schema, that the reply must match. */
  const char* grammar;
  const char* json_schema;
  /** For `suri_chat`, the template's variables as a JSON object: {"enable_thinking": false}. */
  const char* template_variables;
  /** Cached work is shared only between requests with the same namespace. Give each user one. Null
   * is the same as "". */
  const char* cache_namespace;
  /** The one flag is `SURI_MODEL_SAMPLERS`. */
  uint64_t flags;
  /** Any sampling setting as "name=value", such as "dry_multiplier=0.8". These win over the fields
   * and the model's file. */
  const char* const* settings;
  size_t setting_count;
  /** In the order of their places. */
  const suri_image* images;
  size_t image_count;
  /** A scale for each of the model's adapters, of which zero turns one off. With a count of zero,
   * they have the scales that they were loaded with. */
  const float* adapter_scales;
  size_t adapter_scale_count;
} suri_generate_options;

/** Fills in suri's usual settings, whatever a model's file recommends. */
suri_status suri_generate_options_init(suri_generate_options* options, size_t size);

/** Fills in the sampling settings that the model's file recommends, and the usual ones for the
 * rest. A null pointer to options means these. */
suri_status suri_generate_options_init_from_model(const suri_model* model,
                                                  suri_generate_options* options, size_t size);

typedef struct suri_message {
  /** "system", "user" or "assistant". */
  const char* role;
  const char* content;
} suri_message;

/* These three queue a request and return. After a failure `*generation` is null. */

/** Continues `prompt`, tokenized with `SURI_ADD_SPECIAL`. A control token's text stays text. */
suri_status suri_generate(suri_model* model, const char* prompt,
                          const suri_generate_options* options, suri_generation** generation);

suri_status suri_generate_from_tokens(suri_model* model, const suri_token* prompt, size_t count,
                                      const suri_generate_options* options,
                                      suri_generation** generation);

/** Asks for the assistant's next turn, through the model's chat template. */
suri_status suri_chat(suri_model* model, const suri_message* messages, size_t count,
                      const suri_generate_options* options, suri_generation** generation);

enum {
  SURI_UNFINISHED = 0,
  SURI_FINISH_END_OF_TEXT = 1,
  SURI_FINISH_STOP_STRING = 2,
  SURI_FINISH_MAX_TOKENS = 3,
  SURI_FINISH_CONTEXT_FULL = 4,
  SURI_FINISH_CANCELLED = 5
};

/** What a request has produced since its last update. The pointers are valid until the generation's
 * next update, or until it is freed. */
typedef struct suri_update {
  size_t size;
  /** Valid UTF-8, perhaps empty. It ends with a zero byte, and may hold others. */
  const char* text;
  size_t text_length;
  /** In a chat, what the model thinks before it answers. */
  const char* reasoning;
  size_t reasoning_length;
  const suri_token* tokens;
  size_t token_count;
  /** `SURI_UNFINISHED` until the last update, which also fills the fields below. */
  int32_t finish;
  int32_t prompt_tokens;
  int32_t cached_tokens;
  int32_t generated_tokens;
  uint64_t seed;
} suri_update;

/** Waits for the next update; set `update->size` first. After the last, it gives the same ending
 * again with no text. Only one thread at a time may read a generation. */
suri_status suri_generation_next(suri_generation* generation, suri_update* update);

/** Ends the request within one step, even while another thread waits for an update. */
suri_status suri_generation_cancel(suri_generation* generation);

/** Cancels the request if it is unfinished. No other call may be using it. Null is ignored. */
void suri_generation_free(suri_generation* generation);

/* Embeddings */

enum {
  SURI_POOLING_DEFAULT = 0,
  SURI_POOLING_MEAN = 1,
  SURI_POOLING_CLS = 2,
  SURI_POOLING_LAST = 3
};

typedef struct suri_embed_options {
  size_t size;
  int32_t pooling;
  /** If positive, keep only this many leading dimensions. */
  int32_t dimensions;
  /** Scale each vector to length 1, which is the default. */
  int32_t normalize;
  /** Cut a text that is longer than the context, instead of refusing it. */
  int32_t truncate;
  /** The one flag is `SURI_SPECIAL_TEXT`. Without it, a control token's text stays text. */
  uint64_t flags;
  /** Which of the model's prompts, such as "query", goes before each text. Null is the model's
   * default one, if it has one, and "" is none. */
  const char* prompt_name;
  /** As in `suri_generate_options`. */
  const float* adapter_scales;
  size_t adapter_scale_count;
} suri_embed_options;

suri_status suri_embed_options_init(suri_embed_options* options, size_t size);

/** Writes `count` vectors, one after another, and sets `*width` to the length of each. `capacity`
 * counts floats; if it is too small, `*width` is still set and nothing is computed. */
suri_status suri_embed(suri_model* model, const char* const* texts, size_t count,
                       const suri_embed_options* options, float* vectors, size_t capacity,
                       size_t* width);

/* NOLINTEND(modernize-use-using, readability-identifier-naming) */
#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
