# The targets live in the folders below; docs/architecture.md says what each is for.
