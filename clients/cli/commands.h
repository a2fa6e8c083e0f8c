// Carries out poolctl's commands.

#ifndef POOLSERVE_CLIENTS_CLI_COMMANDS_H_
#define POOLSERVE_CLIENTS_CLI_COMMANDS_H_

#include "absl/status/status.h"
#include "clients/cli/arguments.h"

namespace poolserve::cli {

// Prints the result on standard output.
absl::Status Execute(const Arguments& arguments);

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_COMMANDS_H_
