"""Checks that each file includes only headers whose library is visible to its package.

Bazel holds only declared dependencies to `visibility`, so an include could otherwise reach any header
through a library in between.
"""

import sys
from pathlib import Path
from xml.etree import ElementTree

from ci.tidy import bazel, direct_includes


def labels(rule: ElementTree.Element, *attributes: str) -> list[str]:
    lists = (each for each in rule.findall("list") if each.get("name") in attributes)
    return [
        label.attrib["value"] for each in lists for label in each if label.attrib["value"].startswith("//")
    ]


def package_of(label: str) -> str:
    return label.removeprefix("//").partition(":")[0]


def path_of(label: str) -> Path:
    return Path(label.removeprefix("//").replace(":", "/"))


def is_visible(rule: ElementTree.Element, package: str) -> bool:
    for entry in labels(rule, "visibility"):
        is_below = entry.endswith(":__subpackages__") and f"{package}/".startswith(f"{package_of(entry)}/")
        if is_below or entry in ("//visibility:public", f"//{package}:__pkg__"):
            return True
    return package == package_of(rule.attrib["name"])


def main() -> int:
    query = "kind('cc_(library|binary)', //... - //tests/...)"
    rules = ElementTree.fromstring(bazel("query", "--output=xml", "--xml:default_values", query))
    owners: dict[Path, list[ElementTree.Element]] = {}
    for rule in rules:
        for label in labels(rule, "srcs", "hdrs", "textual_hdrs"):
            owners.setdefault(path_of(label), []).append(rule)
    faults = [
        f"{path}: includes {header}, but {owners[header][0].attrib['name']} is not visible to //{package}"
        for path, (rule, *_) in owners.items()
        if path.is_file()
        for package in [package_of(rule.attrib["name"])]
        for header in direct_includes(path)
        if header in owners and not any(is_visible(owner, package) for owner in owners[header])
    ]
    print(*faults, sep="\n", end="\n" if faults else "")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main())
