#include <gtest/gtest.h>
#include <sched.h>

#include <atomic>
#include <fstream>
#include <random>

#include "base/error.h"
#include "base/machine.h"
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

TEST(Errors, CannotDriveATerminal) {
  try {
    fail("no tensor {}", "a\x1b[2J\nb");
  } catch (const Error& error) {
    EXPECT_STREQ(error.what(), "no tensor a\\x1b[2J\\x0ab");
  }
}

}  // namespace
}  // namespace suri
