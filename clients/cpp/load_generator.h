// Sends one request over and over, and measures throughput and latency.

#ifndef POOLSERVE_CLIENTS_CPP_LOAD_GENERATOR_H_
#define POOLSERVE_CLIENTS_CPP_LOAD_GENERATOR_H_

#include <cstdint>
#include <functional>

#include "absl/status/statusor.h"
#include "clients/cpp/client.h"

namespace poolserve::client {

struct LoadOptions {
  // The most requests in flight.
  int concurrency = 1;
  // Requests per second. Latency then counts from when a request was due, even if it had to wait
  // for a free place. 0 is a closed loop: each reply prompts the next request.
  double rate = 0;
  bool stream = false;  // All requests on one stream, in place of a call for each.

  Seconds warm_up{0.5};  // Before `duration`, and left out of the report.
  Seconds duration{5};

  // Called when measuring starts (with 0), about ten times a second, and when it ends (with 1).
  std::function<void(double fraction_done, int64_t completed)> progress;
};

struct LoadReport {
  int64_t completed = 0;  // Answered without an error. Only these count towards the figures below.
  int64_t failed = 0;
  absl::Status first_failure;

  Seconds elapsed{};
  double requests_per_second = 0;
  Seconds p50{};
  Seconds p90{};
  Seconds p99{};
  Seconds max{};
};

// Runs on the calling thread. Fails if the options are wrong, or if a first, untimed request does.
absl::StatusOr<LoadReport> GenerateLoad(const Client& client, const Request& request,
                                        const LoadOptions& options);

}  // namespace poolserve::client

#endif  // POOLSERVE_CLIENTS_CPP_LOAD_GENERATOR_H_
