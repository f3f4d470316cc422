"""The map of the source in docs/architecture.md is true."""

import re

from harness import session

TOP = session.TESTS.parent


def folders_in_order():
    table = (TOP / "docs/architecture.md").read_text().split("## Source")[1].split("\n\n")[2]
    first_column = " ".join(row.split("|")[1] for row in table.splitlines())
    return re.findall(r"`(\w+)`", first_column)


def test_the_map_has_every_folder():
    assert sorted(folders_in_order()) == sorted(
        {path.name for path in [*TOP.glob("src/*/"), *TOP.glob("include/runwax/*/")]
         if path.is_dir()})


def test_a_folder_includes_only_those_above_it():
    order = folders_in_order()
    uses = {(folder, used) for folder in order
            for path in [*TOP.glob(f"src/{folder}/*pp"), *TOP.glob(f"include/runwax/{folder}/*pp")]
            for used in re.findall(r'#include "(?:runwax|\.\.)/(\w+)/', path.read_text())}
    assert ("planned", "plan") in uses
    assert not {(folder, used) for folder, used in uses if order.index(used) > order.index(folder)}


def test_each_header_opens_with_its_purpose():
    headers = [path for folder in ("include", "src", "oci-hooks")
               for path in TOP.glob(f"{folder}/**/*.hpp")]
    assert len(headers) > 100
    assert not [path for path in headers
                if not path.read_text().split("\nnamespace ")[0].splitlines()[-1].startswith("//")]
