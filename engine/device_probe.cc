#include "engine/device_probe.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

constexpr int64_t kRowLength = 1024;
constexpr int64_t kRowsPastTheCaches = 8192;
constexpr int kTimedRuns = 5;

// The sums of rows of ones.
class RowSums {
 public:
  static absl::StatusOr<RowSums> Prepare(Device& device, int64_t rows) {
    RowSums sums(device, rows);
    const Step step{.fn = Fn::kSum, .geometry = Reduce{{1}}};
    POOLSERVE_ASSIGN_OR_RETURN(sums.request_.program, Program::Create({{"y", {step}}}));
    POOLSERVE_ASSIGN_OR_RETURN(sums.plan_, PreparePlan(sums.request_, {device.backend(), {}}, {}));
    return sums;
  }

  absl::StatusOr<double> Run() {
    POOLSERVE_ASSIGN_OR_RETURN(const Response response, device_.Run(request_, plan_));
    const std::span<const std::byte> got = response.outputs[0].data;
    const std::vector<float> sums(got.size() / sizeof(float), kRowLength);
    if (!std::ranges::equal(got, std::as_bytes(std::span(sums)))) {
      return absl::InternalError("it gave a wrong sum");
    }
    return std::chrono::duration<double>(response.compute_time).count();
  }

  absl::StatusOr<double> LeastSeconds() {
    device_.backend().WarmUp(*plan_->kernels[0]);
    double least = std::numeric_limits<double>::infinity();
    for (int i = 0; i < kTimedRuns; ++i) {
      POOLSERVE_ASSIGN_OR_RETURN(const double seconds, Run());
      least = std::min(least, seconds);
    }
    return least;
  }

  void MakeResident() { request_.inputs[0].owner = ones_; }
  double cost() const { return plan_->cost; }
  double bytes() const { return static_cast<double>(ones_->size() * sizeof(float)); }

 private:
  RowSums(Device& device, int64_t rows)
      : device_(device), ones_(std::make_shared<std::vector<float>>(rows * kRowLength, 1.0F)) {
    request_.inputs.push_back(
        {"x", {{DType::kFloat32, {rows, kRowLength}}, {std::as_bytes(std::span(*ones_))}}});
  }

  Device& device_;
  std::shared_ptr<std::vector<float>> ones_;
  Request request_;
  std::shared_ptr<const PreparedPlan> plan_;
};

}  // namespace

absl::Status Probe(Device& device) {
  POOLSERVE_ASSIGN_OR_RETURN(RowSums sums, RowSums::Prepare(device, 1));
  return sums.Run().status();
}

absl::StatusOr<DeviceCosts> MeasureCosts(Device& device) {
  DeviceCosts costs;
  POOLSERVE_ASSIGN_OR_RETURN(RowSums small, RowSums::Prepare(device, 1));
  POOLSERVE_ASSIGN_OR_RETURN(costs.per_request, small.LeastSeconds());
  POOLSERVE_ASSIGN_OR_RETURN(RowSums large, RowSums::Prepare(device, kRowsPastTheCaches));
  POOLSERVE_ASSIGN_OR_RETURN(const double uploaded, large.LeastSeconds());
  large.MakeResident();
  POOLSERVE_ASSIGN_OR_RETURN(const double resident, large.LeastSeconds());
  costs.per_element = std::max(resident - costs.per_request, 0.0) / large.cost();
  if (device.backend().kind() != Backend::Kind::kHost) {
    costs.per_byte_moved = std::max(uploaded - resident, 0.0) / large.bytes();
  }
  return costs;
}

}  // namespace poolserve
