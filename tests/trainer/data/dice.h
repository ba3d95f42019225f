// Seeded text, and seeded damage to it, for the tests of parsers.
#pragma once

#include <array>
#include <catch2/catch_test_macros.hpp>
#include <filesystem>
#include <fstream>
#include <random>
#include <string>

#include "core/error.h"

namespace trainer {

inline std::string write_file(const std::string& name, std::string_view bytes) {
  std::string path = (std::filesystem::path(std::getenv("TEST_TMPDIR")) / name).string();
  std::filesystem::remove(path);
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

struct Dice {
  size_t below(size_t count) { return engine() % count; }

  std::string text(size_t pieces) {
    static constexpr std::array kPieces = {"a",      "b",          "ab",     " ",       "  ",
                                           "\n",     "7",          "\u00e9", "e\u0301", "\u0323",
                                           "\u1112", "\u1161",     "\u11ab", "\u212b",  "\u0344",
                                           "\u4e16", "\U0001f600", "\u2028", "<s>"};
    std::string result;
    for (size_t i = 0; i < pieces; ++i) result += kPieces.at(below(kPieces.size()));
    return result;
  }

  // Cuts, flips, deletes, or copies a part to another place.
  std::string damage(std::string bytes) {
    for (size_t count = 1 + below(2); count > 0 && !bytes.empty(); --count) {
      const size_t at = below(bytes.size());
      const size_t kind = below(8);
      if (kind == 0) bytes.resize(at);
      if (kind == 1) bytes[at] = static_cast<char>(engine());
      if (kind == 2 || kind == 3) bytes[at] = static_cast<char>(bytes[at] ^ 1 << below(8));
      if (kind == 4) bytes.erase(at, 1 + below(12));
      if (kind == 5) bytes.insert(at, bytes.substr(below(bytes.size()), 1 + below(24)));
      if (kind > 5) bytes[at] = bytes[below(bytes.size())];
    }
    return bytes;
  }

  std::mt19937_64 engine{20240607};  // NOLINT(bugprone-random-generator-seed): failures must repeat.
};

// Any other exception fails the test. Both outcomes must occur, or the damage tests too little.
template <typename Use>
void check_damaged(const std::string& sound, int rounds, const Use& use) {
  use(sound);
  Dice dice;
  int refused = 0;
  for (int round = 0; round < rounds; ++round) {
    const std::string damaged = dice.damage(sound);
    CAPTURE(round);
    try {
      use(damaged);
    } catch (const InputError&) {
      ++refused;
    }
  }
  CHECK(refused > rounds / 10);
  CHECK(refused < rounds);
}

}  // namespace trainer
