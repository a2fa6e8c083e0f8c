// Memory laid out so that a stray access faults or is noticed.

#ifndef POOLSERVE_TESTS_SUPPORT_GUARDED_MEMORY_H_
#define POOLSERVE_TESTS_SUPPORT_GUARDED_MEMORY_H_

#include <cstddef>
#include <list>
#include <span>
#include <vector>

#include "engine/request.h"
#include "tests/support/host_tensor.h"
#include "tests/support/random_data.h"

namespace poolserve::test {

// Lies between two inaccessible pages, and touches one of them. It starts full of a canary.
class GuardedBytes {
 public:
  GuardedBytes(size_t size, bool touches_end);
  GuardedBytes(const GuardedBytes&) = delete;
  GuardedBytes& operator=(const GuardedBytes&) = delete;
  ~GuardedBytes();

  std::span<std::byte> bytes() const { return bytes_; }
  void MakeReadOnly() const;
  // Whether the slack on the other side still holds the canary.
  bool SlackIsIntact() const;

 private:
  std::span<std::byte> mapping_;
  std::span<std::byte> usable_;
  std::span<std::byte> bytes_;
};

// Read-only guarded copies of a request's inputs.
class GuardedInputs {
 public:
  // With `split`, each input is cut at random bytes, so that ranges start inside elements.
  GuardedInputs(const Inputs& inputs, bool split, Random& random);

  const std::vector<Input>& inputs() const { return inputs_; }

 private:
  std::list<GuardedBytes> memory_;
  std::vector<Input> inputs_;
};

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_GUARDED_MEMORY_H_
