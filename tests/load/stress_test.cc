// The server under overload, abuse and shutdown. `./dev stress` runs these at full length.

#include <gtest/gtest.h>
#include <spawn.h>
#include <sys/wait.h>

#include <atomic>
#include <csignal>
#include <filesystem>
#include <map>
#include <mutex>
#include <random>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "clients/cpp/load_generator.h"
#include "tests/load/server_process.h"

ABSL_FLAG(std::string, server, "", "The program to test. Default: the poolserve beside this one");
ABSL_FLAG(double, seconds, 60, "The length of each overload");
ABSL_FLAG(double, soak_seconds, 1200, "The length of the soak");
ABSL_FLAG(std::string, victim_of, "", "Be a client of this address until killed, as the soak asks");

namespace poolserve::test {
namespace {

using client::Client;
using client::Request;
using client::Seconds;
using Clock = std::chrono::steady_clock;
using Random = std::mt19937;

constexpr int64_t kMiB = 1 << 20;

std::vector<std::string> Command(std::vector<std::string> flags,
                                 const std::string& metrics = "off") {
  std::string program = absl::GetFlag(FLAGS_server);
  if (program.empty())
    program = std::filesystem::canonical("/proc/self/exe").replace_filename("poolserve");
  flags.insert(flags.begin(), {program, "--log-level", "warning", "--metrics-listen", metrics});
  return flags;
}

double InMiB(int64_t bytes) { return static_cast<double>(bytes) / kMiB; }

// Counts polls, not time, so that a stalled machine does not fail a test.
bool Eventually(const std::function<bool()>& condition) {
  for (int i = 0; i < 6000; ++i) {
    if (condition()) return true;
    std::this_thread::sleep_for(Seconds(0.01));
  }
  return false;
}

// Calls `work` over and over, on many threads, for as long as it exists.
class Crowd {
 public:
  Crowd(const ServerProcess& server, int size,
        const std::function<absl::Status(const Client&, Random&)>& work) {
    for (int i = 0; i < size; ++i) {
      threads_.emplace_back(
          [this, i, work, client = server.Connect()](const std::stop_token& stop) {
            Random random(i);
            while (!stop.stop_requested()) {
              const absl::Status status = work(client, random);
              const std::lock_guard lock(mutex_);
              if (++counts_[status.code()] == 1 && !status.ok() && !absl::IsUnavailable(status))
                ADD_FAILURE() << status;
            }
          });
    }
  }
  ~Crowd() { Stop(); }

  void Stop() {
    for (std::jthread& thread : threads_) thread.request_stop();
    threads_.clear();
  }

  int64_t count(absl::StatusCode code = absl::StatusCode::kOk) {
    const std::lock_guard lock(mutex_);
    return counts_[code];
  }

  double RateOver(Seconds time) {
    const int64_t before = count();
    std::this_thread::sleep_for(time);
    return static_cast<double>(count() - before) / time.count();
  }

 private:
  std::mutex mutex_;
  std::map<absl::StatusCode, int64_t> counts_;
  std::vector<std::jthread> threads_;
};

// The sum of each row of a float32 matrix, whose small whole values make it exact.
struct RowSums {
  RowSums(int64_t rows, int64_t columns)
      : x(MakeTensor<float>(DType::kFloat32, {rows, columns}, [](int64_t i) { return i % 7; })),
        expected(rows) {
    for (int64_t i = 0; i < rows * columns; ++i) expected[i / columns] += static_cast<float>(i % 7);
  }

  template <typename... Source>
  static Request With(const Source&... source) {
    return RequestFor(R"({"fn": "sum", "reduce": {"axes": [1]}})").AddInput("x", source...);
  }

  absl::Status Check(const absl::StatusOr<client::Response>& response) const {
    if (!response.ok()) return response.status();
    if (response->outputs.size() == 1 && ValuesOf<float>(response->outputs[0]) == expected)
      return absl::OkStatus();
    return absl::DataLossError("a wrong answer for " + ToString(x.view.type));
  }

  HeldTensor x;
  std::vector<float> expected;
};

TEST(Stress, LargeRequestsFromManyClientsStayWithinMemory) {
  const RowSums job(1024, 16384);
  const auto send = [&](const Client& client, Random&) {
    return job.Check(client.Run(RowSums::With(job.x)));
  };
  const Seconds time(absl::GetFlag(FLAGS_seconds));
  double unloaded = 0;
  {
    const ServerProcess server(Command({"--max-memory-bytes", "1GiB"}));
    unloaded = Crowd(server, 2, send).RateOver(time / 6);
  }
  // A fresh server, which has had no warning of the messages' size.
  ServerProcess server(Command({"--max-memory-bytes", "1GiB"}));
  Crowd crowd(server, 200, send);
  const double loaded = crowd.RateOver(time);
  crowd.Stop();
  absl::PrintF("%.1f requests a second, against %.1f unloaded; %d refused; peak memory %.0f MiB\n",
               loaded, unloaded, crowd.count(absl::StatusCode::kUnavailable),
               InMiB(server.MemoryBytes("VmHWM")));
  EXPECT_LT(server.MemoryBytes("VmHWM"), 1024 * kMiB);
  EXPECT_GE(loaded, unloaded / 2);
  EXPECT_EQ(server.Stop(), 0);
}

TEST(Stress, FiveTimesTheCapacityKeepsTheThroughput) {
  const ServerProcess server(Command({}), 0);
  const Client client = server.Connect();
  Request request;
  double seconds = 0;
  for (int64_t rows = 64; seconds < 0.005; rows += rows / 4) {
    request = RequestFor(R"({"fn": "log_sum_exp", "reduce": {"axes": [1]}})");
    request.AddInput("x", OrDie(client.Put(RowSums(rows, 4096).x)));
    seconds = std::min(OrDie(client.Run(request)).message.compute_seconds(),
                       OrDie(client.Run(request)).message.compute_seconds());
  }
  const Seconds time(absl::GetFlag(FLAGS_seconds) / 6);
  const double peak =
      OrDie(GenerateLoad(client, request, {4, 0, false, Seconds(0.5), time})).requests_per_second;
  const auto report =
      OrDie(GenerateLoad(client, request, {2000, 5 * peak, false, Seconds(1), time}));
  absl::PrintF(
      "requests of %.1f ms: %.0f a second at peak, and %.0f when offered five times that; %d "
      "refused\n",
      1e3 * seconds, peak, report.requests_per_second, report.failed);
  EXPECT_TRUE(absl::IsUnavailable(report.first_failure)) << report.first_failure;
  EXPECT_GE(report.requests_per_second, 0.8 * peak);
}

TEST(Stress, AResidentTensorOfThreeGibibytesIsHeldOnce) {
  const ServerProcess server(Command({"--max-memory-bytes", "6GiB"}));
  const RowSums block(64, 4096);
  HeldTensor tensor = block.x;
  tensor.view.ranges.resize(3072, tensor.view.ranges.front());
  tensor.view.type.shape[0] *= 3072;
  const Client client = server.Connect();
  const auto sums =
      ValuesOf<float>(OrDie(client.Run(RowSums::With(OrDie(client.Put(tensor))))).outputs.at(0));
  ASSERT_EQ(sums.size(), 64 * 3072);
  for (size_t row = 0; row < sums.size(); ++row) ASSERT_EQ(sums[row], block.expected[row % 64]);
  const double ratio = InMiB(server.MemoryBytes("VmHWM")) / 3072;
  absl::PrintF("peak memory is %.3f times the tensor's size\n", ratio);
  EXPECT_LT(ratio, 1.2);
}

TEST(Stress, TinyRequestsForHugeJobsAreRefusedAtOnce) {
  const ServerProcess server(Command({}));
  const Client client = server.Connect();
  const RowSums job(2, 2);
  OrDie(job.Check(client.Run(RowSums::With(job.x))));
  const auto with_steps = [&](const char* steps) { return RequestFor(steps).AddInput("x", job.x); };
  HeldTensor overflowing = job.x;
  overflowing.view.type.shape = {int64_t{1} << 32, int64_t{1} << 32};
  for (const Request& request : {
           with_steps(R"({"fn": "max", "pool": {"output_size": [1000000, 1000000]}})"),
           with_steps(R"({"fn": "max", "pool": {"output_size": [1e16, 1e16]}})"),
           with_steps(R"([{"fn": "max", "pool": {"output_size": [4000, 4000]}},
               {"fn": "argmax", "pool": {"kernel": [2000, 2000], "strides": [1, 1]}},
               {"fn": "max", "pool": {"output_size": [100000, 100000]}}])"),
           RowSums::With(overflowing),
       }) {
    const Clock::time_point start = Clock::now();
    const absl::Status status = client.Run(request).status();
    const Seconds time = Clock::now() - start;
    absl::PrintF("%.2f ms: %s\n", 1e3 * time.count(), status.ToString());
    EXPECT_TRUE(absl::IsResourceExhausted(status) || absl::IsInvalidArgument(status));
    EXPECT_LT(time.count(), 0.01);
  }
}

TEST(Stress, TenTimesTheInputCostsAboutTenTimesAsMuch) {
  // Both sizes are past the cache.
  const auto cost = [](int64_t rows) {
    const RowSums job(rows, 16384);
    const ServerProcess server(
        Command({"--max-memory-bytes", "8GiB", "--max-message-bytes", "1GiB"}));
    const Client client = server.Connect();
    const double cpu = server.CpuSeconds();
    const int64_t memory = server.MemoryBytes("VmHWM");
    for (int i = 0; i < 5; ++i) OrDie(job.Check(client.Run(RowSums::With(job.x))));
    return std::pair(server.CpuSeconds() - cpu, InMiB(server.MemoryBytes("VmHWM") - memory));
  };
  const auto [small_cpu, small_memory] = cost(800);
  const auto [large_cpu, large_memory] = cost(8000);
  absl::PrintF("500 MiB against 50 MiB: %.1f times the CPU, and %.1f times the memory\n",
               large_cpu / small_cpu, large_memory / small_memory);
  EXPECT_LT(large_cpu, 15 * small_cpu);
  EXPECT_LT(large_memory, 12 * small_memory);
}

// One of the things that clients do, on a shape of its own.
absl::Status Churn(const Client& client, Random& random, const std::string& address) {
  const RowSums job(1 + random() % 300, 1 + random() % (random() % 8 == 0 ? 3000 : 60));
  const Request request = RowSums::With(job.x);
  switch (random() % 8) {
    case 0: {  // A deadline that may strike at any stage.
      const Client hasty =
          OrDie(Client::Create(address, {.timeout = Seconds(1e-5 * (random() % 500))}));
      const absl::Status status = job.Check(hasty.Run(request));
      return absl::IsDeadlineExceeded(status) || absl::IsCancelled(status) ? absl::OkStatus()
                                                                           : status;
    }
    case 1: {  // A stream, dropped with requests in flight.
      const auto stream = client.OpenStream();
      for (int i = 0; i < 4; ++i) stream->Send(request);
      const auto reply = stream->Receive();
      return reply.ok() ? job.Check(reply->value()) : reply.status();
    }
    case 2: {  // A tensor that is deleted while it may be in use.
      const auto tensor = client.Put(job.x);
      if (!tensor.ok()) return tensor.status();
      const auto stream = client.OpenStream();
      stream->Send(RowSums::With(*tensor));
      if (absl::Status deleted = client.Delete(*tensor); !deleted.ok()) return deleted;
      const auto reply = stream->Receive();
      if (!reply.ok()) return reply.status();
      const bool too_late =
          reply->value().message.error().code() == static_cast<int>(absl::StatusCode::kNotFound);
      return too_late ? absl::OkStatus() : job.Check(reply->value());
    }
    default:
      return job.Check(client.Run(request));
  }
}

[[noreturn]] void BeVictim(const std::string& address) {
  const RowSums job(512, 2048);
  const Client client = OrDie(Client::Create(address));
  const auto stream = client.OpenStream();
  for (;;) {
    stream->Send(RowSums::With(job.x));
    client.Run(RowSums::With(job.x)).IgnoreError();
    client.Put(job.x, Seconds(0.01)).IgnoreError();
  }
}

void KillAClient(const std::string& address, Seconds after) {
  std::string program = "/proc/self/exe";
  std::string flag = "--victim_of=" + address;
  std::array<char*, 3> arguments = {program.data(), flag.data(), nullptr};
  pid_t pid = 0;
  ASSERT_EQ(posix_spawn(&pid, program.c_str(), nullptr, nullptr, arguments.data(), environ), 0);
  std::this_thread::sleep_for(after);
  kill(pid, SIGKILL);
  waitpid(pid, nullptr, 0);
}

// Churns and kills clients for a time, and then checks that the server has let go of them all.
void Abuse(const ServerProcess& server, const std::string& metrics, Seconds time) {
  Crowd crowd(server, 4, [&](const Client& client, Random& random) {
    // Each crowd must bring shapes that the last did not.
    random.seed(random() + Clock::now().time_since_epoch().count());
    return Churn(client, random, server.address());
  });
  Random random(1);
  for (const auto end = Clock::now() + time; Clock::now() < end;) {
    KillAClient(server.address(), Seconds(0.001 * (20 + random() % 60)));
    std::this_thread::sleep_for(Seconds(0.2));
  }
  crowd.Stop();
  absl::PrintF("%d actions\n", crowd.count());
  EXPECT_GT(crowd.count(), 0);
  for (const char* gauge :
       {"poolserve_open_calls", "poolserve_queue_depth", "poolserve_resident_tensors"}) {
    EXPECT_TRUE(Eventually([&] { return ScrapeMetric(metrics, gauge) == 0; })) << gauge;
  }
}

// Short, and with no measure of time or memory, so that it suits a sanitizer's build and CI.
TEST(Robustness, CancellationsDeadlinesAndKilledClientsLeaveNothingBehind) {
  const std::string metrics = FreeAddress();
  ServerProcess server(Command({"--threads", "2", "--io-threads", "2"}, metrics));
  Abuse(server, metrics, Seconds(2));
  EXPECT_EQ(server.Stop(), 0);
}

TEST(Robustness, SigtermUnderLoadFailsOnlyWhatCanBeRetried) {
  for (const char* timeout : {"60", "0"}) {
    ServerProcess server(Command({"--io-threads", "2", "--drain-timeout", timeout}));
    Crowd crowd(server, 8, [&](const Client& client, Random& random) {
      return Churn(client, random, server.address());
    });
    ASSERT_TRUE(Eventually([&] { return crowd.count() >= 200; }));
    EXPECT_EQ(server.Stop(), 0);
  }
}

// An output in shared memory shows that a request was run, even if its reply never comes.
TEST(Robustness, SigtermUnderLoadAnswersEveryRequestThatRan) {
  constexpr int kClients = 16;
  const RowSums job(64, 4096);
  const int64_t size = std::ssize(job.expected) * SizeOf(DType::kFloat32);
  ServerProcess server(Command({"--listen", "127.0.0.1:0", "--drain-timeout", "1000"}),
                       std::nullopt, "--shm-listen");
  const auto memory = OrDie(client::SharedMemory::Create(kClients * size));
  OrDie(server.Connect().Register(*memory));
  std::atomic<int> places = 0;
  Crowd crowd(server, kClients, [&](const Client& client, Random&) {
    thread_local const int64_t offset = places++ * size;
    const std::span<std::byte> output = memory->bytes().subspan(offset, size);
    std::ranges::fill(output, std::byte{0});
    absl::Status status =
        client.Run(RowSums::With(job.x).AddDestination("y", {memory->key(), offset})).status();
    const bool ran = std::ranges::equal(output, std::as_bytes(std::span(job.expected)));
    return ran == status.ok() ? status : absl::DataLossError("lost: " + status.ToString());
  });
  ASSERT_TRUE(Eventually([&] { return crowd.count() >= 200; }));
  EXPECT_EQ(server.Stop(), 0);
}

// Gives the growth of memory after the warm-up. One reading can be megabytes too high, so it
// compares the least of the first three with the least of the last three.
double Soak(Seconds time) {
  constexpr int kRounds = 10;
  const std::string metrics = FreeAddress();
  ServerProcess server(Command({}, metrics));
  do {  // Until the caches are full.
    Abuse(server, metrics, time / kRounds);
  } while (ScrapeMetric(metrics, "poolserve_cache_misses_total") < 3000);
  std::vector<double> readings;
  for (int round = 1; round < kRounds; ++round) {
    Abuse(server, metrics, time / kRounds);
    // An idle server gives back its freed memory, which leaves what it really holds.
    std::this_thread::sleep_for(Seconds(13));
    readings.push_back(InMiB(server.MemoryBytes("VmRSS")));
    std::cout << absl::StrFormat("%.1f MiB", readings.back()) << std::endl;
  }
  const double early = *std::min_element(readings.begin(), readings.begin() + 3);
  const double late = *std::min_element(readings.end() - 3, readings.end());
  absl::PrintF("memory went from %.1f to %.1f MiB (%+.1f%%)\n", early, late,
               100 * (late / early - 1));
  EXPECT_EQ(server.Stop(), 0);
  return late / early - 1;
}

TEST(Soak, MemoryDoesNotGrow) { EXPECT_LT(Soak(Seconds(absl::GetFlag(FLAGS_soak_seconds))), 0.05); }

TEST(Soak, CatchesAPlantedLeak) {
  setenv("LD_PRELOAD", PLANTED_LEAK, 1);
  EXPECT_GT(Soak(Seconds(100)), 0.05);
  unsetenv("LD_PRELOAD");
}

}  // namespace
}  // namespace poolserve::test

int main(int argc, char** argv) {
  testing::InitGoogleTest(&argc, argv);
  absl::ParseCommandLine(argc, argv);
  if (const std::string address = absl::GetFlag(FLAGS_victim_of); !address.empty())
    poolserve::test::BeVictim(address);
  return RUN_ALL_TESTS();
}
