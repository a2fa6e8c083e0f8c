// The tensors that a command line names.

#ifndef POOLSERVE_CLIENTS_CLI_INPUTS_H_
#define POOLSERVE_CLIENTS_CLI_INPUTS_H_

#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/statusor.h"
#include "clients/cli/arguments.h"
#include "clients/cpp/request.h"

namespace poolserve::cli {

inline constexpr std::string_view kHandlePrefix = "handle:";

struct Input {
  std::string name;
  std::variant<HeldTensor, client::Resident> source;
};

// An input that is given as a type has no bytes for `explain` and made-up ones for `bench`.
absl::StatusOr<std::vector<Input>> LoadInputs(const Arguments& arguments);

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_INPUTS_H_
