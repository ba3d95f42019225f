"""The options of the random tests. pytest reads options only from the top folder's conftest.py."""


def pytest_addoption(parser):
    group = parser.getgroup("random tests")
    group.addoption("--seed", type=int, default=0, help="decides every draw")
    group.addoption("--count", type=int, help="run so many cases of each test, with none marked long")
    group.addoption("--case", type=int, help="run only the case with this number")
