#include "server/metrics.h"

#include <prometheus/collectable.h>
#include <prometheus/counter.h>
#include <prometheus/exposer.h>
#include <prometheus/histogram.h>
#include <prometheus/metric_family.h>
#include <prometheus/registry.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <optional>

#include "absl/strings/str_cat.h"

namespace poolserve::server {
namespace {

using prometheus::Counter;
using prometheus::Family;
using prometheus::Histogram;

constexpr int kCodes = static_cast<int>(absl::StatusCode::kUnauthenticated) + 1;
// In the order of Step::geometry.
constexpr std::array<const char*, 4> kGeometries = {"pool", "reduce", "segment", "normalize"};
constexpr size_t kNoOp = kGeometries.size() * kFnNames.size();

size_t OpIndex(const Program* program) {
  if (program == nullptr) return kNoOp;
  const Step& step = program->pipelines().front().steps.front();
  return step.geometry.index() * kFnNames.size() + static_cast<size_t>(step.fn);
}

std::string OpName(size_t op) {
  if (op == kNoOp) return "none";
  return absl::StrCat(kGeometries[op / kFnNames.size()], "_", kFnNames[op % kFnNames.size()]);
}

Histogram::BucketBoundaries Doublings(double first, int count) {
  Histogram::BucketBoundaries bounds = {first};
  while (std::ssize(bounds) < count) bounds.push_back(2 * bounds.back());
  return bounds;
}

Histogram::BucketBoundaries TimeBuckets() { return Doublings(10e-6, 23); }

double InSeconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

// Family::Add takes a lock and hashes the labels, so each series is looked up once. Threads that
// race are given the same one.
template <typename Series, typename Add>
Series& Cached(std::atomic<Series*>& slot, Add add) {
  Series* series = slot.load(std::memory_order_acquire);
  if (series == nullptr) slot.store(series = &add(), std::memory_order_release);
  return *series;
}

}  // namespace

struct Metrics::MethodSeries {
  std::string name;
  std::array<std::atomic<Counter*>, kCodes> by_code{};
};

class Metrics::Impl : public prometheus::Collectable {
 public:
  struct OpSeries {
    std::array<std::atomic<Counter*>, kCodes> by_code{};
    std::atomic<Histogram*> duration{};
  };
  struct Watched {
    prometheus::MetricFamily family;
    std::vector<std::function<double()>> readers;  // One for each of the family's series.
  };

  explicit Impl(std::vector<std::string> device_names)
      : devices(std::move(device_names)), ops((kNoOp + 1) * (devices.size() + 1)) {
    devices.emplace_back("none");
  }

  std::vector<prometheus::MetricFamily> Collect() const override {
    std::vector<prometheus::MetricFamily> families = registry.Collect();
    for (const auto& [name, entry] : watched) {
      prometheus::MetricFamily& family = families.emplace_back(entry.family);
      for (size_t i = 0; i < entry.readers.size(); ++i) {
        family.metric[i].gauge.value = family.metric[i].counter.value = entry.readers[i]();
      }
    }
    return families;
  }

  Family<Counter>& Counters(const char* name, const char* help) {
    return prometheus::BuildCounter().Name(name).Help(help).Register(registry);
  }
  Family<Histogram>& Histograms(const char* name, const char* help) {
    return prometheus::BuildHistogram().Name(name).Help(help).Register(registry);
  }
  Histogram& Stage(const char* name) { return stages.Add({{"stage", name}}, TimeBuckets()); }

  prometheus::Registry registry;
  Family<Counter>& requests = Counters("poolserve_requests_total",
                                       "Requests to run, by their first step, device and status.");
  Family<Histogram>& durations =
      Histograms("poolserve_request_duration_seconds",
                 "From a request's last byte arriving to its reply being ready, if it succeeded.");
  Family<Histogram>& stages =
      Histograms("poolserve_stage_duration_seconds", "The stages of requests that succeeded.");
  Histogram& decode = Stage("decode");
  Histogram& queue = Stage("queue");
  Histogram& compute = Stage("compute");
  Histogram& encode = Stage("encode");
  Histogram& batch_size = Histograms("poolserve_batch_size",
                                     "For each request, how many ran together with it included.")
                              .Add({}, Doublings(1, 7));
  Family<Counter>& calls = Counters("poolserve_calls_total", "gRPC calls that have ended.");
  Counter& received = Counters("poolserve_received_bytes_total", "Bytes of messages read.").Add({});
  Counter& sent = Counters("poolserve_sent_bytes_total", "Bytes of replies.").Add({});
  Counter& shed = Counters("poolserve_shed_reads_total",
                           "Calls refused in the middle of a message, to stay within memory.")
                      .Add({});

  std::vector<std::string> devices;
  std::vector<OpSeries> ops;  // By op, then device.
  std::map<std::string, MethodSeries> methods;
  std::map<std::string, Watched> watched;
  std::optional<prometheus::Exposer> exposer;
};

Metrics::Metrics(std::vector<std::string> devices)
    : impl_(std::make_shared<Impl>(std::move(devices))) {
  // So that both families can be seen before the first request.
  const prometheus::Labels none = {{"op", "none"}, {"device", "none"}};
  impl_->durations.Add(none, TimeBuckets());
  impl_->requests.Add({{"op", "none"}, {"device", "none"}, {"status", "UNAVAILABLE"}});
}

Metrics::~Metrics() { StopListening(); }

absl::StatusOr<std::string> Metrics::Listen(const std::string& address) {
  try {
    impl_->exposer.emplace(address.starts_with(':') ? "0.0.0.0" + address : address);
  } catch (const std::exception&) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot serve metrics on ", address,
                     ": the address is already in use, or is not a HOST:PORT of this machine "
                     "(--metrics-listen)"));
  }
  impl_->exposer->RegisterCollectable(impl_);
  return absl::StrCat(address.substr(0, address.rfind(':') + 1),
                      impl_->exposer->GetListeningPorts().front());
}

void Metrics::StopListening() { impl_->exposer.reset(); }

void Metrics::Record(const RequestRecord& request) {
  Impl& all = *impl_;
  const size_t op = OpIndex(request.program);
  const auto device = std::find(all.devices.begin(), all.devices.end() - 1, request.device);
  Impl::OpSeries& series = all.ops[op * all.devices.size() + (device - all.devices.begin())];
  Cached(series.by_code.at(static_cast<int>(request.code)), [&]() -> Counter& {
    return all.requests.Add({{"op", OpName(op)},
                             {"device", *device},
                             {"status", absl::StatusCodeToString(request.code)}});
  }).Increment();
  if (request.code != absl::StatusCode::kOk) return;

  Cached(series.duration, [&]() -> Histogram& {
    return all.durations.Add({{"op", OpName(op)}, {"device", *device}}, TimeBuckets());
  }).Observe(InSeconds(request.total));
  all.decode.Observe(InSeconds(request.decode));
  all.queue.Observe(InSeconds(request.queue));
  all.compute.Observe(InSeconds(request.compute));
  all.encode.Observe(InSeconds(request.encode));
  all.batch_size.Observe(request.batch_size);
}

Metrics::MethodSeries& Metrics::ForMethod(const std::string& path) {
  const auto [entry, added] = impl_->methods.try_emplace(path);
  if (added) entry->second.name = path.substr(1);
  return entry->second;
}

void Metrics::CountCall(MethodSeries& method, absl::StatusCode code) {
  Cached(method.by_code.at(static_cast<int>(code)), [&]() -> Counter& {
    return impl_->calls.Add({{"method", method.name}, {"status", absl::StatusCodeToString(code)}});
  }).Increment();
}

void Metrics::CountReceived(int64_t bytes) {
  impl_->received.Increment(static_cast<double>(bytes));
}
void Metrics::CountSent(int64_t bytes) { impl_->sent.Increment(static_cast<double>(bytes)); }
void Metrics::CountShedReads(int64_t reads) { impl_->shed.Increment(static_cast<double>(reads)); }

void Metrics::Watch(const std::string& name, const std::string& help, const Labels& labels,
                    std::function<double()> read) {
  Impl::Watched& entry = impl_->watched[name];
  entry.family.name = name;
  entry.family.help = help;
  entry.family.type =
      name.ends_with("_total") ? prometheus::MetricType::Counter : prometheus::MetricType::Gauge;
  prometheus::ClientMetric& series = entry.family.metric.emplace_back();
  for (const auto& [label, value] : labels) series.label.push_back({label, value});
  entry.readers.push_back(std::move(read));
}

}  // namespace poolserve::server
