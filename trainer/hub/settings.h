// Reads the environment variables that huggingface_hub reads, with its defaults.
#pragma once

#include <chrono>
#include <filesystem>
#include <optional>
#include <string>

namespace trainer::hub {

struct Token {
  std::string secret;  // It goes into the Authorization header, and nowhere else.
  std::string place;   // The variable or the file that it came from, for messages.
};

struct Settings {
  static Settings from_environment();

  std::string endpoint;  // It has no final slash. It may hold a password, so messages do not show it whole.
  std::filesystem::path cache;
  std::optional<std::string> offline;  // The name of the variable that forbids requests, if one does.
  // These limit how long a server may send nothing.
  std::chrono::seconds metadata_timeout{};
  std::chrono::seconds download_timeout{};
};

// A token that cannot go into a header is an InputError.
std::optional<Token> read_token();

struct Certificates {
  std::string file;  // If both are empty, libcurl's own are used.
  std::string folder;
};

// libcurl knows only the place where it was built, which a moved program does not have.
Certificates find_certificates();

}  // namespace trainer::hub
