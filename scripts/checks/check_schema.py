#!/usr/bin/env python3
"""Compares the answer validator with the jsonschema package on seeded random schemas and values.

Each value is judged by both against the schema, and by jsonschema against the tool parameters made from it.
jsonschema is installed into a throwaway virtual environment.

    python3 scripts/checks/check_schema.py --schemas 1000 --seed 1
"""

import argparse
import json
import random
import subprocess
import sys
import tempfile
import venv
from collections import Counter
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[2] / "tests"))

from support.schemas import random_schema, value_near

from batchcode.schema.schema import Schema

VALUES = 20


def compare(schemas: int, seed: int) -> int:
    from importlib.metadata import version

    import jsonschema

    # Draft 4 alone holds that 1.0 is no integer; the answer validator follows the later drafts.
    draft4 = jsonschema.validators.extend(
        jsonschema.Draft4Validator, type_checker=jsonschema.Draft7Validator.TYPE_CHECKER
    )
    rng, disagreements = random.Random(seed), 0
    print(f"jsonschema {version('jsonschema')}, seed {seed}, {schemas} schemas a draft, {VALUES} values each")
    for draft, judge in (
        (4, draft4),
        (7, jsonschema.Draft7Validator),
        (2020, jsonschema.Draft202012Validator),
    ):
        counts: Counter[str] = Counter()
        for _ in range(schemas):
            document = random_schema(rng, draft)
            ours = Schema(document)
            theirs, wrapped = judge(document), judge(ours.as_parameters())
            for value in (value_near(rng, document) for _ in range(VALUES)):
                verdicts = (
                    ours.problem(value) is None,
                    theirs.is_valid(value),
                    wrapped.is_valid({"answer": value}),
                )
                outcome = "valid" if all(verdicts) else "differ" if any(verdicts) else "invalid"
                counts[outcome] += 1
                if outcome == "differ" and counts[outcome] <= 3:
                    print(
                        f"ours, theirs, wrapped: {verdicts} for {json.dumps(value)} in {json.dumps(document)}"
                    )
        print(
            f"draft {draft}: {counts['valid']} valid, {counts['invalid']} invalid, {counts['differ']} differ"
        )
        disagreements += counts["differ"]
    return 1 if disagreements else 0


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--schemas", type=int, default=1000, help="schemas for each draft")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--installed", action="store_true", help="use this interpreter's jsonschema")
    options = parser.parse_args()
    if options.installed:
        return compare(options.schemas, options.seed)
    with tempfile.TemporaryDirectory() as folder:
        venv.create(folder, with_pip=True)
        python = f"{folder}/bin/python"
        subprocess.run([python, "-m", "pip", "install", "--quiet", "jsonschema"], check=True)
        return subprocess.run([python, __file__, "--installed", *sys.argv[1:]], check=False).returncode


if __name__ == "__main__":
    sys.exit(main())
