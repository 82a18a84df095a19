"""Add objects of a rare class with any image generator: `prepare` stages the work, and `merge` takes it back."""

import sys
from collections.abc import Sequence

from common.config import parse
from common.errors import UserError, command
from detection.config import MergeSettings, PrepareSettings


@command
def main(argv: Sequence[str] | None = None) -> None:
    step, *rest = list(sys.argv[1:] if argv is None else argv) or ["--help"]
    if step == "prepare":
        staging = parse(PrepareSettings, rest)
        from detection.inpaint_prepare import prepare

        prepare(staging)
    elif step == "merge":
        merging = parse(MergeSettings, rest)
        from detection.inpaint_merge import merge

        merge(merging)
    elif step in ("-h", "--help"):
        print(f"usage: inpaint.py prepare|merge [flags]. Each takes --help.\n\n{__doc__}")
    else:
        raise UserError(f'The first word must be prepare or merge, not "{step}". See --help.')


if __name__ == "__main__":
    main()
