// poolctl: poolserve from the command line.

#include <iostream>
#include <new>
#include <string>

#include "absl/strings/str_cat.h"
#include "clients/cli/arguments.h"
#include "clients/cli/commands.h"

namespace poolserve::cli {
namespace {

// What to do next, where the server's own message cannot know.
std::string Advice(absl::StatusCode code, const Arguments& arguments) {
  switch (code) {
    case absl::StatusCode::kUnavailable:
      return absl::StrCat("Check that a server is ready at ", arguments.server,
                          ", and whether it needs --tls or a certificate. --server names another, "
                          "`poolserve` starts one, and --local computes without one.");
    case absl::StatusCode::kUnauthenticated:
      return "Give the server's token with --token-file.";
    case absl::StatusCode::kDeadlineExceeded:
      return "Allow more time with --timeout.";
    case absl::StatusCode::kFailedPrecondition:
      return arguments.local ? "Leave out --device, --algorithm and --max-workspace-bytes."
                             : "`poolctl info` lists the server's devices and algorithms.";
    default:
      return "";
  }
}

int Main(const Arguments& arguments) {
  absl::Status status;
  try {
    status = Execute(arguments);
  } catch (const std::bad_alloc&) {
    status = absl::ResourceExhaustedError("the tensors do not fit in this machine's memory");
  }
  if (status.ok() && !std::cout.flush()) status = absl::DataLossError("cannot write the output");
  if (status.ok()) return 0;
  std::cerr << "poolctl: " << absl::StatusCodeToString(status.code()) << ": " << status.message()
            << "\n";
  if (const std::string advice = Advice(status.code(), arguments); !advice.empty()) {
    std::cerr << advice << "\n";
  }
  return 1;
}

}  // namespace
}  // namespace poolserve::cli

int main(int argc, char** argv) {
  const auto parsed = poolserve::cli::ParseArguments(argc, argv);
  if (const auto* arguments = std::get_if<poolserve::cli::Arguments>(&parsed)) {
    return poolserve::cli::Main(*arguments);
  }
  return *std::get_if<int>(&parsed);
}
