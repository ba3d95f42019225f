// A library of NVIDIA's that is loaded at its first call. Were it linked, every process would pay for it, and
// one that is missing would stop the program before it could say what to install.
#pragma once

namespace trainer::cuda {

struct SharedLibrary {
  // Throws an Error that names the file, the loader's reason and the package.
  void* load() const;
  void* find(const char* function) const;

  // Calls the library's function of this name, which has the type of `kFunction`.
  template <auto kFunction>
  auto call(const char* name, auto... arguments) const {
    static const auto kReal = reinterpret_cast<decltype(kFunction)>(find(name));
    return kReal(arguments...);
  }

  const char* file;
  const char* package;  // What a user installs to get the file.
};

}  // namespace trainer::cuda
