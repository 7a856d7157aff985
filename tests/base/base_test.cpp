#include <fcntl.h>
#include <gtest/gtest.h>
#include <sched.h>
#include <sys/mman.h>

#include <atomic>
#include <csignal>
#include <fstream>
#include <random>

#include "base/error.h"
#include "base/machine.h"
#include "base/mapping.h"
#include "base/thread_pool.h"

namespace suri {
namespace {

namespace fs = std::filesystem;

TEST(ThreadPool, VisitsEveryItemOnceOnThreadsThatItNames) {
  std::mt19937 random(1);
  for (const int size : {1, 2, 7}) {
    ThreadPool pool(size);
    for (int round = 0; round < 300; ++round) {
      std::vector<int> visits(random() % 200);
      std::vector<std::atomic<int>> inside(size);
      pool.for_ranges(std::ssize(visits), round % 9, [&](int64_t begin, int64_t end, int thread) {
        EXPECT_EQ(++inside.at(thread), 1);
        for (int64_t i = begin; i < end; ++i) ++visits.at(i);
        --inside.at(thread);
      });
      EXPECT_EQ(visits, std::vector<int>(visits.size(), 1));
    }
  }
}

TEST(ThreadPool, PassesOnAnErrorAndGoesOn) {
  ThreadPool pool(3);
  EXPECT_THROW(pool.for_ranges(100, 1,
                               [](int64_t, int64_t end, int) {
                                 if (end == 100) fail("last");
                               }),
               Error);
  EXPECT_NO_THROW(pool.for_ranges(100, 1, [](int64_t, int64_t, int) {}));
}

class Machine : public ::testing::Test {
 protected:
  void SetUp() override { write("proc/meminfo", "MemTotal: 9000 kB\nMemAvailable:    4000 kB\n"); }
  void TearDown() override { fs::remove_all(root_); }
  void write(const std::string& name, const std::string& text) const {
    fs::create_directories((root_ / name).parent_path());
    std::ofstream(root_ / name) << text;
  }

  fs::path root_ = fs::temp_directory_path() / format("suri-machine-{}", getpid());
};

TEST_F(Machine, WithoutCgroupsItIsTheAffinityAndTheAvailableMemory) {
  cpu_set_t allowed;
  ASSERT_EQ(sched_getaffinity(0, sizeof allowed, &allowed), 0);
  EXPECT_EQ(usable_cores(root_), CPU_COUNT(&allowed));
  EXPECT_EQ(available_memory(root_), 4000 * 1024);
  for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
    if (!CPU_ISSET(cpu, &allowed)) continue;
    write(format("sys/devices/system/cpu/cpu{}/topology/thread_siblings_list", cpu), "0-1023\n");
  }
  EXPECT_EQ(usable_cores(root_), 1);
}

TEST_F(Machine, AnAncestorsLimitsBindInCgroupsVersion2) {
  write("proc/self/cgroup", "0::/outer/inner\n");
  write("sys/fs/cgroup/outer/inner/cpu.max", "max 100000\n");
  write("sys/fs/cgroup/outer/inner/memory.max", "max\n");
  write("sys/fs/cgroup/outer/cpu.max", "150000 100000\n");
  write("sys/fs/cgroup/outer/memory.max", "10000\n");
  write("sys/fs/cgroup/outer/memory.current", "9000\n");
  write("sys/fs/cgroup/outer/memory.stat", "anon 6000\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(usable_cores(root_), 1);
  EXPECT_EQ(available_memory(root_), 4000);
}

TEST_F(Machine, CgroupsVersion1) {
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/job\n3:memory:/job\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_quota_us", "20000\n");
  write("sys/fs/cgroup/cpu/job/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  write("sys/fs/cgroup/memory/job/memory.limit_in_bytes", "10000\n");
  write("sys/fs/cgroup/memory/job/memory.usage_in_bytes", "3000\n");
  EXPECT_EQ(usable_cores(root_), 1);
  EXPECT_EQ(available_memory(root_), 7000);
}

class MappedFile : public ::testing::Test {
 protected:
  static constexpr size_t kBytes = 1 << 18;

  void SetUp() override {
    fs::create_directories(folder_);
    std::ofstream(path_) << std::string(kBytes, 'a');
  }
  void TearDown() override { fs::remove_all(folder_); }

  static int last_byte(const void* start) {
    return static_cast<const volatile char*>(start)[kBytes - 1];
  }
  void write_in_place(size_t count) const {
    std::fstream(path_, std::ios::in | std::ios::out) << std::string(count, 'b');
  }
  /// Reads past the end of a file that suri has not mapped, while it has mapped another.
  void fault_elsewhere() const {
    const Mapping ours = Mapping::of_file(path_);
    void* theirs = mmap(nullptr, kBytes, PROT_READ, MAP_PRIVATE, open(path_.c_str(), O_RDONLY), 0);
    fs::resize_file(path_, 0);
    fs::remove_all(folder_);
    last_byte(theirs);
  }

  fs::path folder_ = fs::temp_directory_path() / format("suri-mapped-{}", getpid());
  fs::path path_ = folder_ / "file";
};

TEST_F(MappedFile, ThatIsCutShortReadsAsZerosOnAnyThread) {
  const Mapping file = Mapping::of_file(path_);
  fs::resize_file(path_, 0);
  ThreadPool(4).for_ranges(64, 1,
                           [&](int64_t, int64_t, int) { EXPECT_EQ(last_byte(file.data()), 0); });
  EXPECT_THROW(file.check_unchanged(), Error);
}

TEST_F(MappedFile, ThatLostAPageStaysChangedEvenIfItIsPutBack) {
  const Mapping file = Mapping::of_file(path_);
  const auto time = fs::last_write_time(path_);
  fs::resize_file(path_, 0);
  last_byte(file.data());
  SetUp();
  fs::last_write_time(path_, time);
  EXPECT_THROW(file.check_unchanged(), Error);
}

TEST_F(MappedFile, NoticesOneByte) {
  fs::last_write_time(path_, fs::last_write_time(path_) - std::chrono::hours(1));
  const Mapping file = Mapping::of_file(path_);
  std::fstream(path_, std::ios::in | std::ios::out).seekp(kBytes - 1) << 'b';
  EXPECT_THROW(file.check_unchanged(), Error);
}

TEST_F(MappedFile, NoticesNewContentsWithTheOldSizeAndTime) {
  const Mapping file = Mapping::of_file(path_);
  const auto time = fs::last_write_time(path_);
  write_in_place(kBytes);
  fs::last_write_time(path_, time);
  EXPECT_THROW(file.check_unchanged(), Error);
}

TEST_F(MappedFile, IsTheSameUnderAnyNameOrNone) {
  const Mapping file = Mapping::of_file(path_);
  fs::permissions(path_, fs::perms::owner_read);
  fs::create_hard_link(path_, folder_ / "link");
  fs::rename(folder_ / "link", folder_ / "moved");
  std::ofstream(folder_ / "new") << "another";
  fs::rename(folder_ / "new", path_);
  fs::remove(folder_ / "moved");
  EXPECT_EQ(last_byte(file.data()), 'a');
  EXPECT_NO_THROW(file.check_unchanged());
}

TEST_F(MappedFile, LeavesOtherFaultsToTheHostProgram) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");  // a new process, with no handler yet
  const auto fault_under = [&](void (*handler)(int)) {
    signal(SIGBUS, handler);
    fault_elsewhere();
  };
  EXPECT_EXIT(fault_under([](int) { _exit(7); }), ::testing::ExitedWithCode(7), "");
  EXPECT_EXIT(fault_under(SIG_DFL), ::testing::KilledBySignal(SIGBUS), "");
}

TEST(Errors, CannotDriveATerminal) {
  try {
    fail("no tensor {}", "a\x1b[2J\nb");
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "no tensor a\\x1b[2J\\x0ab");
  }
}

}  // namespace
}  // namespace suri
