// The flags that the server and poolctl share for the choice of algorithms.

#ifndef POOLSERVE_FORMATS_POLICY_FLAGS_H_
#define POOLSERVE_FORMATS_POLICY_FLAGS_H_

#include <CLI/CLI.hpp>
#include <string>

#include "absl/strings/match.h"
#include "engine/request.h"
#include "kernels/core/cache_folder.h"

namespace poolserve {

inline void AddPolicyFlags(CLI::App& app, Policy& policy, std::string& cache_root) {
  app.add_option_function<std::string>(
         "--policy", [&](const std::string& mode) { policy.profile = mode == "profile"; },
         "How algorithms are picked: by preference (the default), or by timing them once")
      ->transform(CLI::IsMember({"heuristic", "profile"}, CLI::ignore_case));
  app.add_flag_function(
      "--reproducible", [&](int64_t count) { policy.reproducible = count > 0; },
      "Allow only algorithms that give the heuristic's bits");
  app.add_option("--max-workspace-bytes", policy.max_workspace_bytes,
                 "Allow only algorithms that need no more scratch memory")
      ->transform(CLI::AsSizeValue(/*kb_is_1000=*/true).description(""))
      ->type_name("SIZE");
  app.add_option("--algorithm", policy.algorithm, "Allow only this one. `poolctl info` lists them")
      ->type_name("NAME");
  cache_root = DefaultCacheRoot();
  app.add_option_function<std::string>(
         "--cache-dir",
         [&](const std::string& dir) {
           cache_root = absl::EqualsIgnoreCase(dir, "off") ? "" : dir;
         },
         "For compiled programs and profiles, or \"off\". Default: ~/.cache/poolserve")
      ->type_name("DIR");
}

}  // namespace poolserve

#endif  // POOLSERVE_FORMATS_POLICY_FLAGS_H_
