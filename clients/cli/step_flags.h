// Turns the flags of `pool`, `reduce`, `segment` and `normalize` into a step.

#ifndef POOLSERVE_CLIENTS_CLI_STEP_FLAGS_H_
#define POOLSERVE_CLIENTS_CLI_STEP_FLAGS_H_

#include "absl/status/statusor.h"
#include "clients/cli/arguments.h"
#include "poolserve/v1/step.pb.h"

namespace poolserve::cli {

// A pool whose flags do not say how many axes it has gets `default_pooled_axes`. The step names
// each further input after its flag.
absl::StatusOr<v1::Step> StepFromFlags(Command command, const StepArguments& flags,
                                       size_t default_pooled_axes);

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_STEP_FLAGS_H_
