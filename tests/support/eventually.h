// Waits for something that another thread will bring about.

#ifndef POOLSERVE_TESTS_SUPPORT_EVENTUALLY_H_
#define POOLSERVE_TESTS_SUPPORT_EVENTUALLY_H_

#include <chrono>
#include <thread>

namespace poolserve::test {

// Counts polls, not time, so that a stalled machine does not fail the test.
template <class Condition>
bool Eventually(Condition condition) {
  for (int polls = 0; polls < 100'000; ++polls) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(3));
  }
  return false;
}

}  // namespace poolserve::test

#endif  // POOLSERVE_TESTS_SUPPORT_EVENTUALLY_H_
