// What --local runs in the place of a server: the engine, in this process.

#ifndef POOLSERVE_CLIENTS_CLI_LOCAL_H_
#define POOLSERVE_CLIENTS_CLI_LOCAL_H_

#include "absl/status/statusor.h"
#include "clients/cli/arguments.h"
#include "clients/cpp/request.h"

namespace poolserve::cli {

absl::StatusOr<client::Response> RunLocally(const client::Request& request,
                                            const Arguments& arguments);
absl::StatusOr<v1::ExplainResponse> ExplainLocally(const client::Request& request,
                                                   const Arguments& arguments);

}  // namespace poolserve::cli

#endif  // POOLSERVE_CLIENTS_CLI_LOCAL_H_
