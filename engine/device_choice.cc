#include "engine/device_choice.h"

#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"
#include "kernels/core/status_macros.h"

namespace poolserve {
namespace {

// The estimates are rough, so a device must promise to take at most this share of the host's time.
constexpr double kWinningShare = 0.8;

// What a request takes on a device before any work is done.
double UploadSeconds(const DeviceCosts& costs, const Request& request) {
  double bytes = 0;
  for (const Input& input : request.inputs) {
    if (input.owner.expired()) bytes += static_cast<double>(ByteSize(input.tensor.type));
  }
  return costs.per_request + costs.per_byte_moved * bytes;
}

double Seconds(const DeviceCosts& costs, const Request& request, const PreparedPlan& prepared) {
  double bytes = 0;
  for (const Plan::Output& output : prepared.plan.outputs) {
    bytes += static_cast<double>(ByteSize(prepared.plan.values[output.value]));
  }
  return UploadSeconds(costs, request) + costs.per_element * prepared.cost +
         costs.per_byte_moved * bytes;
}

// Starts with the host, and lets each other device in turn try to beat the best so far.
class Auction {
 public:
  Auction(Device& host, PlanSource& plans, const Request& request,
          std::vector<Explanation::Declined>* declined)
      : host_(host), plans_(plans), request_(request), declined_(declined) {}

  absl::StatusOr<Route> Run(Devices others) {
    auto plan = plans_.Find(request_, host_.backend());
    // Another device may have the algorithm that the policy asks for.
    absl::Status on_host = plan.status();
    if (!on_host.ok() && !absl::IsFailedPrecondition(on_host)) return on_host;
    if (plan.ok()) best_ = {&host_, *std::move(plan)};
    for (const auto& device : others) Offer(*device);
    if (best_.device == nullptr) return on_host;
    return std::move(best_);
  }

 private:
  void Offer(Device& device) {
    if (!device.is_rival()) return Decline(device, "it is the host's own CPU");
    const std::optional<DeviceCosts> costs = device.costs();
    if (!costs) return Decline(device, "it is set aside after a failure, or not yet measured");
    if (best_.device == &host_) {
      best_seconds_ = Seconds(host_.costs().value_or(DeviceCosts{}), request_, *best_.plan);
    }
    const double to_beat = best_seconds_ * (best_.device == &host_ ? kWinningShare : 1);
    // Most requests are settled by their upload, and need no second plan.
    double seconds = UploadSeconds(*costs, request_);
    if (seconds >= to_beat) return DeclineAsSlower(device, seconds, *best_.device, best_seconds_);
    auto plan = plans_.Find(request_, device.backend());
    if (!plan.ok()) return Decline(device, plan.status().message());
    seconds = Seconds(*costs, request_, **plan);
    if (seconds >= to_beat) return DeclineAsSlower(device, seconds, *best_.device, best_seconds_);
    if (best_.device != nullptr) DeclineAsSlower(*best_.device, best_seconds_, device, seconds);
    best_ = {&device, *std::move(plan)};
    best_seconds_ = seconds;
  }

  void Decline(const Device& device, absl::string_view reason) {
    if (declined_ != nullptr)
      declined_->push_back({device.backend().name(), "", std::string(reason)});
  }

  void DeclineAsSlower(const Device& loser, double seconds, const Device& winner, double winning) {
    if (declined_ == nullptr) return;
    Decline(loser, absl::StrFormat("it would take %.0f us or more, against %.0f us on %s",
                                   seconds * 1e6, winning * 1e6, winner.backend().name()));
  }

  Device& host_;
  PlanSource& plans_;
  const Request& request_;
  std::vector<Explanation::Declined>* const declined_;
  Route best_{};
  double best_seconds_ = std::numeric_limits<double>::infinity();
};

}  // namespace

absl::StatusOr<Device*> NamedDevice(Devices devices, const Placement& placement) {
  if (IsAuto(placement)) return devices.front().get();
  const std::string& wanted = placement.device;
  for (const auto& device : devices) {
    const std::string& name = device->backend().name();
    if (name == wanted || (wanted == "opencl" && name.starts_with(wanted))) return device.get();
  }
  const auto name = [](std::string* out, const auto& device) { *out += device->backend().name(); };
  const bool well_formed = wanted == "opencl" || wanted.starts_with("opencl:");
  return absl::Status(
      well_formed ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kInvalidArgument,
      absl::StrCat("there is no device ", Quoted(wanted), "; use auto, ",
                   absl::StrJoin(devices, ", ", name)));
}

absl::StatusOr<Route> ChooseRoute(Devices devices, PlanSource& plans, const Request& request,
                                  std::vector<Explanation::Declined>* declined) {
  POOLSERVE_ASSIGN_OR_RETURN(Device* const device, NamedDevice(devices, request.placement));
  if (IsAuto(request.placement)) {
    return Auction(*device, plans, request, declined).Run(devices.subspan(1));
  }
  POOLSERVE_ASSIGN_OR_RETURN(auto plan, plans.Find(request, device->backend()));
  return Route{device, std::move(plan)};
}

}  // namespace poolserve
