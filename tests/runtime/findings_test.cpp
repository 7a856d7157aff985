#include "runtime/findings.h"

#include <atomic>
#include <thread>

#include "base/error.h"
#include "base/scratch_folder.h"
#include "suri/cancel.h"

namespace suri::testing {
namespace {

class KeptFindings : public ScratchFolder {
 protected:
  static std::string ask(const os::Path& folder, const char* question, const char* otherwise) {
    return Findings(folder, "build").answer(question, [&] { return otherwise; });
  }
};

TEST_F(KeptFindings, AnAnswerLastsUntilItsFileIsDamagedOrGone) {
  EXPECT_EQ(ask(folder_, "which?", "first"), "first");
  EXPECT_EQ(ask(folder_, "which?", "second"), "first");
  const os::Path path = os::list_folder(folder_).at(0);
  const std::string whole = contents(path);
  for (const std::string& damaged :
       {std::string(), whole.substr(0, whole.size() - 1), whole + "x", std::string(1 << 20, 'x')}) {
    write(path, damaged);
    EXPECT_EQ(ask(folder_, "which?", ""), "");
    EXPECT_EQ(ask(folder_, "which?", "third"), "");
  }
  os::remove_all(folder_);
  EXPECT_EQ(ask(folder_, "which?", "fourth"), "fourth");
  EXPECT_EQ(ask(folder_, "which else?", "fifth"), "fifth");
  EXPECT_EQ(files(), 2);
}

TEST_F(KeptFindings, AnAnswerThatCannotBeWrittenLastsForThisProcess) {
  write(target_, "no folder");
  EXPECT_EQ(Findings(target_, "build").timed_answer("which?", [] { return "first"; }), "first");
  EXPECT_EQ(ask(target_, "which?", "second"), "first");
}

TEST_F(KeptFindings, AFailureIsNotKept) {
  const auto lose = []() -> std::string { fail("the device is lost"); };
  EXPECT_THROW(Findings(folder_, "build").timed_answer("which?", lose), Error);
  EXPECT_EQ(ask(folder_, "which?", "first"), "first");
}

TEST_F(KeptFindings, ATimingWaitsForTheOneInProgressAndTakesItsAnswer) {
  std::optional<os::File> other_process = os::File::try_lock(folder_ / os::to_path("timing.lock"));
  std::atomic<bool> is_waiting = false;
  std::string answer;
  std::thread asker([&] {
    const CancelScope scope([&] {
      is_waiting = true;
      return false;
    });
    answer = Findings(folder_, "build").timed_answer("which?", [] { return "second"; });
    is_waiting = true;
  });
  while (!is_waiting) std::this_thread::yield();
  ask(folder_, "which?", "first");
  other_process.reset();
  asker.join();
  EXPECT_EQ(answer, "first");
}

}  // namespace
}  // namespace suri::testing
