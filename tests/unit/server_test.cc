// The server's parts that need no socket. tests/e2e has the rest.

#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/mman.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "absl/strings/str_cat.h"
#include "formats/file_descriptor.h"
#include "server/admission.h"
#include "server/guarded_mapping.h"
#include "server/machine.h"
#include "server/options.h"
#include "server/program_cache.h"
#include "server/resident_store.h"

namespace poolserve::server {
namespace {

using ::testing::HasSubstr;
constexpr int64_t kMiB = 1 << 20;

Machine InspectFiles(const std::map<std::string, std::string>& files) {
  const std::string root = absl::StrCat(testing::TempDir(), getpid(), "-machine");
  for (const auto& [path, text] : files) {
    std::filesystem::create_directories(std::filesystem::path(root + path).parent_path());
    std::ofstream(root + path) << text;
  }
  const Machine machine = InspectMachine(root);
  std::filesystem::remove_all(root);
  return machine;
}

TEST(Machine, TakesTheTightestAncestorOfAVersion2Cgroup) {
  const Machine machine = InspectFiles({{"/proc/self/cgroup", "0::/pod/app\n"},
                                        {"/sys/fs/cgroup/pod/memory.max", "268435456\n"},
                                        {"/sys/fs/cgroup/pod/cpu.max", "max 100000\n"},
                                        {"/sys/fs/cgroup/pod/app/memory.max", "max\n"},
                                        {"/sys/fs/cgroup/pod/app/cpu.max", "50000 100000\n"}});
  EXPECT_EQ(machine.cgroup_memory_bytes, 256 * kMiB);
  EXPECT_EQ(machine.cpus, 1);
}

TEST(Machine, ReadsAVersion1CgroupFromInsideAContainer) {
  const Machine machine =
      InspectFiles({{"/proc/self/cgroup", "4:memory:/docker/1\n3:cpu,cpuacct:/docker/1\n"},
                    {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "268435456\n"},
                    {"/sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n"},
                    {"/sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n"}});
  EXPECT_EQ(machine.cgroup_memory_bytes, 256 * kMiB);
  EXPECT_EQ(machine.cpus, 1);
}

TEST(Machine, TakesAHugeLimitForNone) {
  const Machine machine =
      InspectFiles({{"/proc/self/cgroup", "4:memory:/\n"},
                    {"/sys/fs/cgroup/memory/memory.limit_in_bytes", "9223372036854771712\n"}});
  EXPECT_EQ(machine.cgroup_memory_bytes, std::nullopt);
}

ServerOptions Fitted(int64_t memory) {
  ServerOptions options;
  const absl::Status status = FitToMachine({4, 4 * memory, memory}, options);
  EXPECT_TRUE(status.ok()) << status;
  return options;
}

TEST(Options, TheSharesFitInAnyMemory) {
  for (int64_t memory = 64 * kMiB; memory < kMiB * kMiB; memory += memory / 3) {
    const ServerOptions options = Fitted(memory);
    const ServerLimits& limits = options.limits;
    EXPECT_LT(options.request_memory_bytes + options.engine.max_queue_bytes +
                  options.engine.max_idle_buffer_bytes,
              options.shed_above_bytes);
    EXPECT_LT(options.shed_above_bytes, memory);
    EXPECT_LT(limits.max_resident_bytes + limits.max_message_bytes, options.request_memory_bytes);
    EXPECT_GT(limits.max_resident_bytes, 0);
  }
  EXPECT_EQ(Fitted(1024 * kMiB).limits.max_message_bytes, 256 * kMiB);
  EXPECT_EQ(Fitted(1024 * kMiB).engine.limits.max_output_bytes, 256 * kMiB);
}

TEST(Options, WindowsGrowWithTheMemoryButLeaveRoomForCalls) {
  EXPECT_EQ(Fitted(1024 * kMiB).limits.stream_window_bytes, kMiB / 4);
  EXPECT_EQ(Fitted(1024 * kMiB).limits.max_streams, 576);
  EXPECT_EQ(Fitted(8192 * kMiB).limits.stream_window_bytes, 4 * kMiB);
  EXPECT_GE(Fitted(8192 * kMiB).limits.max_streams, 512);
  ServerOptions options;
  options.limits.max_streams = 5000;
  ASSERT_TRUE(FitToMachine({1, 16384 * kMiB}, options).ok());
  EXPECT_EQ(options.limits.stream_window_bytes, kMiB / 2);
}

TEST(Options, LimitsThatCannotFitAreRefused) {
  ServerOptions options;
  options.limits.max_message_bytes = 900 * kMiB;
  EXPECT_THAT(FitToMachine({1, 2048 * kMiB}, options).ToString(), HasSubstr("--max-message-bytes"));
}

TEST(Admission, ReservesWhatRecentMessagesTookAndThenForgets) {
  Admission admission(Fitted(1024 * kMiB));
  admission.NoteMessage(200 * kMiB, /*first_of_call=*/true);
  const auto first = admission.TryRead(std::nullopt);
  const auto second = admission.TryRead(std::nullopt);
  ASSERT_TRUE(first && second);
  EXPECT_FALSE(admission.TryRead(std::nullopt));
  EXPECT_TRUE(admission.TryRead(4096));  // A stream goes by its own last message.
  admission.Relax();
  EXPECT_EQ(admission.TryRead(std::nullopt)->amount(), 100 * kMiB);
}

TEST(Admission, ShedsWhileTheProcessIsOverItsLimit) {
  ServerOptions options = Fitted(1024 * kMiB);
  options.shed_above_bytes = MeasureMemory().anonymous_bytes + 32 * kMiB;
  Admission admission(options);
  int sheds = 0;
  void* memory = mmap(nullptr, 64 * kMiB, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
  admission.Guard([&] { ++sheds; });
  EXPECT_FALSE(admission.TryRead(1));
  munmap(memory, 64 * kMiB);
  admission.Guard([&] { ++sheds; });
  EXPECT_TRUE(admission.TryRead(1));
  EXPECT_EQ(sheds, 1);
}

class ResidentStoreTest : public testing::Test {
 protected:
  absl::StatusOr<std::string> Put(int64_t bytes,
                                  Clock::time_point expiry = Clock::time_point::max()) {
    auto tensor = store_.Allocate({DType::kUint8, {bytes}}, memory_);
    if (!tensor.ok()) return tensor.status();
    return store_.Add(*std::move(tensor), expiry);
  }

  Quota memory_{kMiB};
  ResidentStore store_{10000};
  const Clock::time_point now_ = Clock::now();
};

TEST_F(ResidentStoreTest, ATensorInUseOutlivesItsDeletionAndStillCounts) {
  const std::string handle = *Put(6000);
  auto in_use = *store_.Find(handle, now_);
  EXPECT_TRUE(store_.Delete(handle, now_).ok());
  EXPECT_TRUE(absl::IsNotFound(store_.Find(handle, now_).status()));
  EXPECT_TRUE(absl::IsResourceExhausted(Put(6000).status()));
  in_use.reset();
  EXPECT_EQ(memory_.used(), 0);
  EXPECT_NE(*Put(6000), handle);
}

TEST_F(ResidentStoreTest, ALifetimeEnds) {
  const Clock::time_point expiry = now_ + std::chrono::hours(1);
  const std::string brief = *Put(3000, expiry);
  const std::string lasting = *Put(4000);
  EXPECT_TRUE(store_.Find(brief, now_).ok());
  EXPECT_FALSE(store_.Find(brief, expiry).ok());
  store_.DropExpired(expiry);
  EXPECT_EQ(store_.bytes(), 4000);
  EXPECT_TRUE(store_.Find(lasting, expiry).ok());
}

TEST_F(ResidentStoreTest, EmptyTensorsFillItToo) {
  int stored = 0;
  while (stored < 100 && Put(0).ok()) ++stored;
  EXPECT_EQ(stored, 9);
}

TEST(GuardedMapping, SurvivesItsFileShrinkingUnderAnotherThread) {
  const FileDescriptor file(memfd_create("test", 0));
  ASSERT_EQ(ftruncate(file.get(), kMiB), 0);
  const auto mapping = *GuardedMapping::Create(file.get(), 100, kMiB - 100);
  const auto untouched = *GuardedMapping::Create(file.get(), 0, 100);
  ASSERT_EQ(ftruncate(file.get(), 4096), 0);
  EXPECT_FALSE(mapping->faulted());
  std::thread([&] { std::ranges::fill(mapping->bytes(), std::byte{1}); }).join();
  EXPECT_TRUE(mapping->faulted());
  EXPECT_FALSE(untouched->faulted());
}

TEST(GuardedMappingDeathTest, OtherBusErrorsStayFatal) {
  const FileDescriptor file(memfd_create("test", 0));
  const auto guarded = *GuardedMapping::Create(file.get(), 0, 100);
  auto* other =
      static_cast<volatile char*>(mmap(nullptr, 100, PROT_WRITE, MAP_SHARED, file.get(), 0));
  EXPECT_DEATH(*other = 1, "");
}

TEST(ProgramCache, ReusesProgramsAndStaysBounded) {
  ProgramCache cache;
  const auto steps = [](int kernel) {
    return absl::StrCat(R"({"fn": "max", "pool": {"kernel": [)", kernel, "]}}");
  };
  EXPECT_EQ(*cache.FromJson(steps(1)), *cache.FromJson(steps(1)));
  for (int kernel = 2; kernel < 1500; ++kernel) {
    EXPECT_EQ(std::get<Pool>((*cache.FromJson(steps(kernel)))->pipelines()[0].steps[0].geometry)
                  .kernel[0],
              kernel);
  }
  EXPECT_EQ(cache.stats().hits, 1);
  EXPECT_LE(cache.stats().entries, 1024);
}

}  // namespace
}  // namespace poolserve::server
