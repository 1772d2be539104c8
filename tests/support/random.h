#pragma once

#include <cstdint>
#include <initializer_list>
#include <utility>
#include <vector>

namespace weft::testing {

/// SplitMix64. The standard distributions differ between libraries, and a seed must mean the same case everywhere.
class Random {
 public:
  explicit Random(std::uint64_t seed) : state_(seed) {}

  std::uint64_t state() const { return state_; }
  std::uint64_t next() {
    std::uint64_t z = state_ += 0x9e3779b97f4a7c15;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9;
    z = (z ^ (z >> 27)) * 0x94d049bb133111eb;
    return z ^ (z >> 31);
  }
  /// Both ends are included.
  int between(std::int64_t low, std::int64_t high) { return static_cast<int>(low + next() % (high - low + 1)); }
  bool percent(int chance) { return between(0, 99) < chance; }

  template <typename T>
  T one_of(std::initializer_list<T> items) {
    return items.begin()[next() % items.size()];
  }
  template <typename T>
  T one_of(const std::vector<T>& items) {
    return items[next() % items.size()];
  }
  template <typename T>
  std::vector<T> shuffled(std::vector<T> items) {
    for (std::size_t i = items.size(); i > 1; --i) std::swap(items[i - 1], items[next() % i]);
    return items;
  }

 private:
  std::uint64_t state_;
};

}  // namespace weft::testing
