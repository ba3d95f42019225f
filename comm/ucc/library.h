// Loads UCC on first use. Were it linked, UCX would patch mmap, catch SIGHUP and take 0.4 s before the
// main() of every run, too early for any setting of ours to stop it.
#pragma once

#include <ucc/api/ucc.h>

#include <cstdint>
#include <optional>
#include <string>

#include "core/arithmetic.h"

namespace trainer::ucc {

// Larger buffers go in pieces of this size, whose scratch memory UCC reuses.
inline constexpr int64_t kPieceBytes = 4 * kMebibyte;

void* find_function(const char* name);

#define TRAINER_UCC_FUNCTION(name) \
  decltype(&ucc_##name) name = reinterpret_cast<decltype(&ucc_##name)>(find_function("ucc_" #name))

struct Library {
  TRAINER_UCC_FUNCTION(status_string);
  TRAINER_UCC_FUNCTION(lib_config_read);
  TRAINER_UCC_FUNCTION(lib_config_release);
  TRAINER_UCC_FUNCTION(init_version);
  TRAINER_UCC_FUNCTION(finalize);
  TRAINER_UCC_FUNCTION(context_config_read);
  TRAINER_UCC_FUNCTION(context_config_release);
  TRAINER_UCC_FUNCTION(context_create);
  TRAINER_UCC_FUNCTION(context_progress);
  TRAINER_UCC_FUNCTION(context_destroy);
  TRAINER_UCC_FUNCTION(team_create_post);
  TRAINER_UCC_FUNCTION(team_create_test);
  TRAINER_UCC_FUNCTION(team_destroy);
  TRAINER_UCC_FUNCTION(collective_init);
  TRAINER_UCC_FUNCTION(collective_post);
  TRAINER_UCC_FUNCTION(collective_finalize);
};

#undef TRAINER_UCC_FUNCTION

// Chooses the settings, then loads the library if this is the first call.
Library load_library(bool one_host);

// The first error that UCC has logged in this process. A collective of several stages reports success even
// if one of them could not reach a peer, so the log is the only sign of that failure.
std::optional<std::string> logged_error();

}  // namespace trainer::ucc
