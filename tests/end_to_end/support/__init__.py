"""What the end-to-end tests share: the harness, data sets, and oracles from outside the program."""
