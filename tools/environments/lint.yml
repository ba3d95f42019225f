# Formatters, linters and the type checker.
channels: [conda-forge, nodefaults]
dependencies:
  - python=3.11
  - buildifier=8.5
  - clang-format=22
  - clang-tools=22
  - mypy=2.3
  - ruff=0.16
  - shellcheck=0.11
