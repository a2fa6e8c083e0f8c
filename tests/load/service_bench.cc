// Measures the server beside the baseline: each on one core, and the client on another.
// `./dev bench-service` runs it, and docs/service-performance.md explains the figures.

#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/grpcpp.h>

#include <algorithm>
#include <cmath>
#include <filesystem>
#include <random>
#include <thread>

#include "absl/flags/flag.h"
#include "absl/flags/parse.h"
#include "absl/strings/str_format.h"
#include "clients/cpp/connection.h"
#include "clients/cpp/load_generator.h"
#include "inference/inference.pb.h"
#include "tests/load/server_process.h"

ABSL_FLAG(std::string, models, "", "The folder that write_models.py has filled");
ABSL_FLAG(std::string, only, "", "Run only the cases whose names contain this");
ABSL_FLAG(double, seconds, 0.5, "The length of one measurement");
ABSL_FLAG(int, rounds, 5, "Measurements of each case, which take turns with the baseline's");
ABSL_FLAG(int, server_cpu, 0, "The servers' core");
ABSL_FLAG(int, client_cpu, 1, "The client's core");

namespace poolserve::test {
namespace {

using client::Client;
using client::Request;
using client::Seconds;

struct Case {
  const char* name;
  const char* model;
  int concurrency;
  bool stream = false;
  bool shared = false;
};

constexpr std::array<Case, 7> kCases = {{
    {"embedding, inline", "embedding", 2},
    {"stem, inline", "stem", 2},
    {"embedding, shared memory", "embedding", 2, false, true},
    {"stem, shared memory", "stem", 2, false, true},
    {"4 KB, 64 calls", "small", 64},
    {"4 KB, 64 on a stream", "small", 64, true},
    {"4 KB, 1 call", "small", 1},
}};

// In microseconds.
struct Figures {
  double cpu = 0;
  double p50 = 0;
  double p99 = 0;
};

bool Wanted(const std::string& name) {
  return name.find(absl::GetFlag(FLAGS_only)) != std::string::npos;
}

HeldTensor Normal(const Shape& shape) {
  std::mt19937 random(1);
  std::normal_distribution<float> normal;
  return MakeTensor<float>(DType::kFloat32, shape, [&](int64_t) { return normal(random); });
}

Request InlineRequest(const std::string& model) {
  Request request;
  request.message().set_model(model);
  if (model == "small") return request.AddInput("x", Normal({1, 16, 64}));
  if (model == "stem") return request.AddInput("x", Normal({1, 64, 112, 112}));
  return request.AddInput("x", Normal({8, 128, 768}))
      .AddInput("mask", MakeTensor<int64_t>(DType::kInt64, {8, 128}, [](int64_t) { return 1; }));
}

// Gives the request, and the place of its output.
std::pair<Request, ByteRange> SharedRequest(const Request& source,
                                            const client::SharedMemory& memory) {
  Request request;
  request.message().set_model(source.message().model());
  int64_t offset = 0;
  for (int i = 0; i < source.message().inputs_size(); ++i) {
    const TensorView& input = source.payloads()[i].view;
    Gather(input.ranges, &memory.bytes()[offset]);
    request.AddInput(source.message().inputs(i).name(), input.type, {memory.key(), offset});
    offset += ByteSize(input.type);
  }
  return {request.AddDestination("y", {memory.key(), offset}), memory.bytes().subspan(offset)};
}

void CheckSame(const HeldTensor& expected, const HeldTensor& got) {
  const auto close = [](float a, float b) { return std::abs(a - b) < 1e-5; };
  if (!std::ranges::equal(ValuesOf<float>(expected), ValuesOf<float>(got), close)) {
    OrDie(absl::InternalError("the two servers disagree"));
  }
}

Figures Measure(const ServerProcess& server, const Client& client, const Request& request,
                client::LoadOptions options) {
  double cpu = 0;
  options.warm_up = Seconds(0.1);
  options.duration = Seconds(absl::GetFlag(FLAGS_seconds));
  options.progress = [&](double done, int64_t /*completed*/) {
    if (done == 0 || done == 1) cpu = server.CpuSeconds() - cpu;
  };
  const client::LoadReport report = OrDie(GenerateLoad(client, request, options));
  OrDie(report.first_failure);
  return {1e6 * cpu / static_cast<double>(report.completed), 1e6 * report.p50.count(),
          1e6 * report.p99.count()};
}

// Takes turns between the two, and gives the median of each figure.
std::array<Figures, 2> Compare(const std::function<Figures()>& first,
                               const std::function<Figures()>& second) {
  std::array<std::vector<Figures>, 2> rounds;
  for (int round = 0; round < absl::GetFlag(FLAGS_rounds); ++round) {
    rounds[0].push_back(first());
    rounds[1].push_back(second());
  }
  std::array<Figures, 2> medians;
  for (const int side : {0, 1}) {
    for (const auto figure : {&Figures::cpu, &Figures::p50, &Figures::p99}) {
      std::ranges::sort(rounds[side], {}, figure);
      medians[side].*figure = rounds[side][rounds[side].size() / 2].*figure;
    }
  }
  return medians;
}

void RunCase(const Case& test, const ServerProcess& baseline, const ServerProcess& server) {
  const Client baseline_client = baseline.Connect();
  const Client client = server.Connect();
  const Request plain = InlineRequest(test.model);
  const HeldTensor expected = OrDie(baseline_client.Run(plain)).outputs.at(0);

  const auto memory = OrDie(client::SharedMemory::Create(8 << 20));
  OrDie(client.Register(*memory));
  const auto [shared, output] = SharedRequest(plain, *memory);
  const Request& request = test.shared ? shared : plain;
  HeldTensor got = OrDie(client.Run(request)).outputs.at(0);
  if (test.shared) got.view.ranges = {output.first(ByteSize(got.view.type))};
  CheckSame(expected, got);

  const auto [theirs, ours] =
      Compare([&] { return Measure(baseline, baseline_client, plain, {test.concurrency}); },
              [&] {
                return Measure(server, client, request, {test.concurrency, 0, test.stream});
              });
  absl::PrintF("| %s | %.1f | %.1f | %.2fx | %.0f / %.0f | %.0f / %.0f |\n", test.name, theirs.cpu,
               ours.cpu, theirs.cpu / ours.cpu, theirs.p50, theirs.p99, ours.p50, ours.p99);
}

// One call at a time, by the same code for both protocols.
Figures MeasureRaw(const ServerProcess& server, const Client& client, const std::string& method,
                   const MessageWriter& request) {
  grpc::GenericStub stub(client.connection().channel);
  grpc::CompletionQueue queue;
  const double cpu = server.CpuSeconds();
  const auto end = std::chrono::steady_clock::now() + Seconds(absl::GetFlag(FLAGS_seconds));
  int calls = 0;
  for (; std::chrono::steady_clock::now() < end; ++calls) {
    grpc::ClientContext context;
    grpc::ByteBuffer reply;
    grpc::Status status;
    const auto call = stub.PrepareUnaryCall(&context, method, request.ToBuffer(), &queue);
    call->StartCall();
    call->Finish(&reply, &status, &status);
    void* tag = nullptr;
    bool ok = false;
    queue.Next(&tag, &ok);
    OrDie(client::FromGrpc(status));
  }
  return {1e6 * (server.CpuSeconds() - cpu) / calls};
}

void CompareProtocols(const ServerProcess& server) {
  const Client client = server.Connect();
  const Request native = InlineRequest("embedding");
  inference::ModelInferRequest head;
  head.set_model_name("embedding");
  MessageWriter open;
  for (int i = 0; i < native.message().inputs_size(); ++i) {
    const HeldTensor& tensor = native.payloads()[i];
    auto& input = *head.add_inputs();
    input.set_name(native.message().inputs(i).name());
    input.set_datatype(tensor.view.type.dtype == DType::kInt64 ? "INT64" : "FP32");
    *input.mutable_shape() = native.message().inputs(i).shape();
    open.AddBytes(inference::ModelInferRequest::kRawInputContentsFieldNumber, tensor.view.ranges,
                  tensor.owner);
  }
  open.Add(head);
  client::Loan loan;
  const auto [first, second] = Compare(
      [&] { return MeasureRaw(server, client, client::kRun, EncodeRequest(native, loan)); },
      [&] {
        return MeasureRaw(server, client, "/inference.GRPCInferenceService/ModelInfer", open);
      });
  absl::PrintF(
      "\nprotocols: the embedding costs %.0f us natively and %.0f us by the Open Inference "
      "Protocol (%.2fx)\n",
      first.cpu, second.cpu, second.cpu / first.cpu);
}

void MeasureFairness(const ServerProcess& server) {
  const Client client = server.Connect();
  // Ever more values, until one request takes 50 ms.
  Request large;
  double large_seconds = 0;
  for (int64_t rows = 256; large_seconds < 0.05; rows += rows / 2) {
    const client::Resident tensor = OrDie(client.Put(Normal({rows, 4096}), Seconds(600)));
    large = RequestFor(R"([{"fn": "log_sum_exp", "pool": {"kernel": [4, 4], "strides": [1, 1]}},
                           {"fn": "max", "reduce": {}}])");
    large.AddInput("x", tensor);
    large_seconds = std::min(OrDie(client.Run(large)).message.compute_seconds(),
                             OrDie(client.Run(large)).message.compute_seconds());
  }
  const Seconds duration(4 * absl::GetFlag(FLAGS_seconds));
  std::jthread busy([&] {
    OrDie(GenerateLoad(server.Connect(), large, {4, 0, false, {}, duration + Seconds(0.5)}));
  });
  // A second generator would spin on the core that the first needs. So this thread sleeps, and
  // counts from when each request was due.
  const Request small = InlineRequest("small");
  std::vector<Seconds> times;
  const auto start = std::chrono::steady_clock::now() + Seconds(0.3);
  for (auto due = start; due < start + duration; due += Seconds(0.002)) {
    std::this_thread::sleep_until(due);
    OrDie(client.Run(small));
    times.emplace_back(std::chrono::steady_clock::now() - due);
  }
  std::ranges::sort(times);
  absl::PrintF(
      "\nfairness: beside requests of %.0f ms, 4 KB requests take %.2f ms (p50) and %.2f ms "
      "(p99)\n",
      1e3 * large_seconds, 1e3 * times[times.size() / 2].count(),
      1e3 * times[times.size() * 99 / 100].count());
}

void Run(const std::filesystem::path& bin) {
  const std::string models = absl::GetFlag(FLAGS_models);
  const int cpu = absl::GetFlag(FLAGS_server_cpu);
  const ServerProcess baseline({bin / "baseline_server", models}, cpu);
  const ServerProcess server({bin / "poolserve", "--models", models, "--listen", FreeAddress(),
                              "--metrics-listen", "off", "--log-level", "warning"},
                             cpu, "--shm-listen");
  PinToCpu(absl::GetFlag(FLAGS_client_cpu));
  absl::PrintF(
      "gRPC %s; microseconds\n\n"
      "| Case | Baseline CPU | poolserve CPU | Ratio | Baseline p50 / p99 | poolserve p50 / p99 |\n"
      "|---|--:|--:|--:|--:|--:|\n",
      grpc::Version());
  for (const Case& test : kCases) {
    if (Wanted(test.name)) RunCase(test, baseline, server);
  }
  if (Wanted("protocols")) CompareProtocols(server);
  if (Wanted("fairness")) MeasureFairness(server);
}

}  // namespace
}  // namespace poolserve::test

int main(int argc, char** argv) {
  absl::ParseCommandLine(argc, argv);
  poolserve::test::Run(std::filesystem::canonical("/proc/self/exe").parent_path());
}
