# Formatters, linters and the type checker.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.12
  - buildifier=8.5
  - clang-22  # The compiler's own headers, which clang-tidy needs.
  - clang-format=22
  - clang-tools=22
  - llvm-openmp
  - mypy=1.20
  - ruff=0.16
  - shellcheck=0.11
