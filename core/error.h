// The errors that end the program, and the exit status of each.
#pragma once

#include <cstdint>
#include <source_location>
#include <stdexcept>
#include <string>

namespace trainer {

enum class ExitStatus : uint8_t {
  kFinished = 0,
  kFailed = 1,
  kBadInput = 2,
  kDiverged = 3,
  kExpectationMissed = 4,
  kStopped = 75,  // Early, with a checkpoint: run the same command again.
};

// The message names the place, the value and the way out.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ExitStatus status = ExitStatus::kFailed)
      : std::runtime_error(message), status_(status) {}
  ExitStatus status() const { return status_; }

 private:
  ExitStatus status_;
};

// Bad usage, config or input.
class InputError : public Error {
 public:
  explicit InputError(const std::string& message) : Error(message, ExitStatus::kBadInput) {}
};

// The status that `error` ends the program with.
ExitStatus exit_status_of(const std::exception& error);

[[noreturn]] void throw_internal_error(const char* what, const std::source_location& place);

// Guards an assumption of our own code; users' input gets an InputError instead.
inline void ensure(bool condition, const char* what,
                   const std::source_location& place = std::source_location::current()) {
  if (!condition) throw_internal_error(what, place);
}

}  // namespace trainer
