/* chat_c MODEL QUESTION: prints the model's answer as it arrives. */
#include <stdio.h>
#include <suri/suri.h>

static suri_status answer(suri_model* model, const char* question) {
  suri_generate_options options;
  suri_generate_options_init_from_model(model, &options, sizeof options);
  options.max_tokens = 128;
  options.temperature = 0;

  const suri_message message = {"user", question};
  suri_generation* generation;
  suri_status status = suri_chat(model, &message, 1, &options, &generation);

  suri_update update = {.size = sizeof update};
  while (status == SURI_OK && update.finish == SURI_UNFINISHED) {
    status = suri_generation_next(generation, &update);
    if (status == SURI_OK) fwrite(update.text, 1, update.text_length, stdout);
    fflush(stdout);
  }
  suri_generation_free(generation);
  return status;
}

int main(int argc, char** argv) {
  if (argc != 3) {
    fprintf(stderr, "usage: %s MODEL QUESTION\n", argv[0]);
    return 2;
  }
  suri_model* model;
  suri_status status = suri_model_load(argv[1], NULL, &model);
  if (status == SURI_OK) status = answer(model, argv[2]);
  suri_model_free(model);
  if (status != SURI_OK) {
    fprintf(stderr, "error: %s\n", suri_last_error());
    return 1;
  }
  putchar('\n');
  return 0;
}
