// The base of interfaces whose objects own a resource and are held by pointer.
#pragma once

namespace trainer {

class Immovable {
 public:
  Immovable() = default;
  Immovable(const Immovable&) = delete;
  Immovable& operator=(const Immovable&) = delete;
  virtual ~Immovable() = default;
};

}  // namespace trainer
