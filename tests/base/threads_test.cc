#include <gtest/gtest.h>
#include <sched.h>
#include <unistd.h>

#include <atomic>
#include <fstream>
#include <latch>

#include "base/cpus.h"
#include "base/memory.h"
#include "base/thread_pool.h"

namespace fuseline {
namespace {

TEST(ThreadPool, LanesKeepTheirOrderAndTakeTurns) {
  std::string order;
  std::latch submitted(1);
  {
    ThreadPool pool(1, "test");
    pool.submit(0, [&] { submitted.wait(); });
    for (const char task : {'a', 'b', 'c'}) pool.submit(1, [&order, task] { order += task; });
    pool.submit(2, [&] { order += 'X'; });
    submitted.count_down();
  }
  EXPECT_EQ(order, "aXbc");
}

TEST(ThreadPool, OneLaneUsesEveryThreadAndNothingIsLostAtTheEnd) {
  std::latch together(3);
  std::atomic<int> done = 0;
  {
    ThreadPool pool(3, "a name longer than fifteen bytes");
    for (int i = 0; i < 3; ++i) {
      pool.submit(7, [&] {
        together.arrive_and_wait();
        pool.submit(7, [&] { ++done; });
      });
    }
  }
  EXPECT_EQ(done, 3);
}

TEST(Cpus, FollowTheAffinityMask) {
  int cpus = 0;
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    if (sched_setaffinity(0, sizeof(one), &one) == 0) cpus = usable_cpus();
  }).join();
  EXPECT_EQ(cpus, 1);
}

class Quota : public testing::Test {
 protected:
  void TearDown() override { std::filesystem::remove_all(root); }
  void write(const std::string& path, const std::string& contents) {
    std::filesystem::create_directories((root / path).parent_path());
    std::ofstream(root / path) << contents;
  }

  std::filesystem::path root = testing::TempDir() + "fuseline-quota-" + std::to_string(getpid());
};

TEST_F(Quota, Version2TakesTheTightestAncestor) {
  EXPECT_EQ(cgroup_cpu_quota(root), std::nullopt);
  write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw shared:9 - cgroup2 cgroup2 rw,nsdelegate\n");
  write("proc/self/cgroup", "0::/pods/a:b/app\n");
  write("sys/fs/cgroup/pods/a:b/app/cpu.max", "max 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/pods/cpu.max", "800000 100000\n");
  write("sys/fs/cgroup/pods/a:b/cpu.max", "250000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root), 2.5);
}

TEST_F(Quota, Version2InAContainersOwnNamespace) {
  write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup ro - cgroup2 cgroup rw\n");
  write("proc/self/cgroup", "0::/\n");
  write("sys/fs/cgroup/cpu.max", "50000 100000\n");
  EXPECT_EQ(cgroup_cpu_quota(root), 0.5);
}

TEST_F(Quota, Version1WithTheContainersGroupMountedAsTheTop) {
  write("proc/self/mountinfo",
        "40 32 0:35 /docker/abc /sys/fs/cgroup/cpuset ro master:1 - cgroup cgroup rw,cpuset\n"
        "41 32 0:36 /docker/abc /sys/fs/cgroup/cpu,cpuacct ro master:2 - cgroup cgroup rw,cpu,cpuacct\n");
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/abc\n0::/\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(cgroup_cpu_quota(root), std::nullopt);
  write("sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us", "300000\n");
  EXPECT_EQ(cgroup_cpu_quota(root), 3.0);
}

TEST_F(Quota, MemoryIsTheLeastThatTheMachineAndEachGroupLeave) {
  const auto room = [&] {
    const MemoryRoom found = memory_room(root).value_or(MemoryRoom());
    return std::tuple(found.free_bytes, found.total_bytes, found.cgroup);
  };
  EXPECT_FALSE(memory_room(root));
  write("proc/meminfo", "MemTotal:  16 kB\nMemFree:  1 kB\nMemAvailable:  8 kB\n");
  write("proc/self/mountinfo", "35 24 0:30 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n");
  write("proc/self/cgroup", "4:memory:/\n0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/memory.max", "max\n");
  EXPECT_EQ(room(), std::tuple(8192, 16384, false));

  write("sys/fs/cgroup/pod/memory.max", "5000\n");
  write("sys/fs/cgroup/pod/memory.current", "4500\n");
  write("sys/fs/cgroup/pod/memory.stat",
        "anon 1000\nfile 3500\nshmem 500\ninactive_file 2000\nactive_file 1000\n");
  EXPECT_EQ(room(), std::tuple(3500, 5000, true));

  write("proc/self/mountinfo", "40 32 0:35 / /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n");
  EXPECT_EQ(room(), std::tuple(8192, 16384, false));
  write("sys/fs/cgroup/memory/memory.limit_in_bytes", "3000\n");
  write("sys/fs/cgroup/memory/memory.usage_in_bytes", "2500\n");
  write("sys/fs/cgroup/memory/memory.stat", "inactive_file 1\ntotal_inactive_file 500\n");
  EXPECT_EQ(room(), std::tuple(1000, 3000, true));
}

}  // namespace
}  // namespace fuseline
