// The variables of a rendering. A loop's round, a macro's call and a block each have a scope, and what is set
// in it is gone at its end.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "trainer/chat/jinja/value.h"

namespace trainer::jinja {

class Scopes {
 public:
  // Keeps a scope open while it lives. The scope sees the variables of `parent`, which must still be open.
  class Scope {
   public:
    Scope(Scopes& scopes, uint64_t parent) : scopes_(scopes) {
      const auto found = std::ranges::lower_bound(scopes.frames_, parent, {}, &Frame::id);
      if (found == scopes.frames_.end() || found->id != parent)
        unsupported("a macro or a loop after the end of the block that it belongs to");
      const size_t index = found - scopes.frames_.begin();
      scopes.frames_.push_back({++scopes.last_id_, index, scopes.bindings_.size()});
    }
    explicit Scope(Scopes& scopes) : Scope(scopes, scopes.current()) {}
    ~Scope() {
      scopes_.bindings_.resize(scopes_.frames_.back().start);
      scopes_.frames_.pop_back();
    }
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    Scopes& scopes_;
  };

  explicit Scopes(Budget& budget) : budget_(budget) {}

  // Returns the id of the innermost scope.
  uint64_t current() const { return frames_.back().id; }

  // Returns null if no scope in sight has the variable.
  const Value* find(int variable) {
    for (size_t frame = frames_.size() - 1;; frame = frames_[frame].parent) {
      if (const Value* value = find_in(frame, variable)) return value;
      if (frame == 0) return nullptr;
    }
  }

  void set(int variable, Value value) {
    if (Value* own = find_in(frames_.size() - 1, variable)) {
      *own = std::move(value);
    } else {
      bindings_.emplace_back(variable, std::move(value));
    }
  }

 private:
  struct Frame {
    uint64_t id = 0;
    size_t parent = 0;
    size_t start = 0;  // The frame's bindings go from here to the next frame's start.
  };

  Value* find_in(size_t frame, int variable) {
    const size_t end = frame + 1 < frames_.size() ? frames_[frame + 1].start : bindings_.size();
    budget_.spend_steps((end - frames_[frame].start) / 16 + (frame >= 8 ? 1 : 0));
    for (size_t i = frames_[frame].start; i < end; ++i) {
      if (bindings_[i].first == variable) return &bindings_[i].second;
    }
    return nullptr;
  }

  Budget& budget_;
  std::vector<Frame> frames_ = {Frame{}};
  std::vector<std::pair<int, Value>> bindings_;
  uint64_t last_id_ = 0;
};

}  // namespace trainer::jinja
