// A bounded amount of something, lent out in shares.

#ifndef POOLSERVE_SERVER_QUOTA_H_
#define POOLSERVE_SERVER_QUOTA_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <utility>

namespace poolserve::server {

// Thread-safe. It must outlive its shares.
class Quota {
 public:
  // Gives its amount back when it is destroyed.
  class Share {
   public:
    Share() = default;
    Share(Share&& other) noexcept
        : quota_(other.quota_), amount_(std::exchange(other.amount_, 0)) {}
    Share& operator=(Share other) noexcept {
      std::swap(quota_, other.quota_);
      std::swap(amount_, other.amount_);
      return *this;
    }
    ~Share() {
      if (amount_ != 0) quota_->used_ -= amount_;
    }

    int64_t amount() const { return amount_; }

   private:
    friend class Quota;
    Share(Quota* quota, int64_t amount) : quota_(quota), amount_(amount) {}

    Quota* quota_ = nullptr;
    int64_t amount_ = 0;
  };

  explicit Quota(int64_t capacity) : capacity_(capacity) {}

  std::optional<Share> TryTake(int64_t amount) {
    int64_t used = used_;
    do {
      if (amount > capacity_ - used) return std::nullopt;
    } while (!used_.compare_exchange_weak(used, used + amount));
    return Share(this, amount);
  }

  // For what is in use already. It may overdraw the quota, which then refuses others.
  Share Take(int64_t amount) {
    used_ += amount;
    return {this, amount};
  }

  int64_t capacity() const { return capacity_; }
  int64_t used() const { return used_; }

 private:
  const int64_t capacity_;
  std::atomic<int64_t> used_ = 0;
};

}  // namespace poolserve::server

#endif  // POOLSERVE_SERVER_QUOTA_H_
