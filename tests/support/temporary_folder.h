// An empty folder that is removed with all that it then holds.

#ifndef POOLSERVE_TESTS_SUPPORT_TEMPORARY_FOLDER_H_
#define POOLSERVE_TESTS_SUPPORT_TEMPORARY_FOLDER_H_

#include <cstdlib>
#include <filesystem>
#include <string>
#include <vector>

namespace poolserve::test {

class TemporaryFolder {
 public:
  TemporaryFolder() {
    if (mkdtemp(path_.data()) == nullptr) std::abort();
  }
  ~TemporaryFolder() { std::filesystem::remove_all(path_); }

  const std::string& path() const { return path_; }

  // At any depth.
  std::vector<std::filesystem::path> Files() const {
    std::vector<std::filesystem::path> files;
    for (const auto& entry : std::filesystem::recursive_directory_iterator(path_)) {
      if (entry.is_regular_file()) files.push_back(entry.path());
    }
    return files;
  }

 private:
  std::string path_ = std::filesystem::temp_directory_path() / "poolserve-XXXXXX";
};

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_TEMPORARY_FOLDER_H_
