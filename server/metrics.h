// The Prometheus metrics. Every label's values come from a closed set.

#ifndef POOLSERVE_SERVER_METRICS_H_
#define POOLSERVE_SERVER_METRICS_H_

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "engine/request.h"

namespace poolserve::server {

struct RequestRecord {
  absl::StatusCode code = absl::StatusCode::kOk;
  const Program* program = nullptr;  // Its first step gives the label "op".
  std::string_view device;

  // Only successes go into the histograms, so that quick refusals cannot flatter them.
  Clock::duration total{};
  Clock::duration decode{};
  Clock::duration queue{};
  Clock::duration compute{};
  Clock::duration encode{};
  int batch_size = 1;
};

// Thread-safe, but ForMethod and Watch belong before Listen.
class Metrics {
 public:
  struct MethodSeries;
  using Labels = std::map<std::string, std::string>;

  explicit Metrics(std::vector<std::string> devices);
  ~Metrics();

  // Serves /metrics on "HOST:PORT" until StopListening. Gives the address with its real port.
  absl::StatusOr<std::string> Listen(const std::string& address);
  void StopListening();

  void Record(const RequestRecord& request);

  MethodSeries& ForMethod(const std::string& path);
  void CountCall(MethodSeries& method, absl::StatusCode code);
  void CountReceived(int64_t bytes);
  void CountSent(int64_t bytes);
  void CountShedReads(int64_t reads);

  // Adds a series that is read at each scrape: a counter if `name` ends in "_total", else a gauge.
  void Watch(const std::string& name, const std::string& help, const Labels& labels,
             std::function<double()> read);

 private:
  class Impl;
  std::shared_ptr<Impl> impl_;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_METRICS_H_
