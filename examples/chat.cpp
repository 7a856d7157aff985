// chat_cpp MODEL QUESTION: prints the model's answer as it arrives.
#include <suri/error.h>
#include <suri/model.h>

#include <iostream>

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::cerr << "usage: " << argv[0] << " MODEL QUESTION\n";
    return 2;
  }
  suri::Model model(argv[1]);
  suri::Request request = {.max_tokens = 128, .sampling = model.info().sampling.over()};
  request.sampling.temperature = 0;
  const suri::Chat chat =
      model.vocabulary().chat({.messages = {{.role = "user", .content = argv[2]}}}, request);

  suri::Generation generation = model.generate(chat.request);
  suri::Update update;
  while (!update.summary) {
    update = generation.next();
    std::cout << update.text << std::flush;
  }
  if (update.summary->reason == suri::FinishReason::error) {
    throw suri::Error(update.summary->detail);
  }
  std::cout << '\n';
} catch (const suri::Error& error) {
  std::cerr << "error: " << error.what() << '\n';
  return 1;
}
