"""How tight certificates are, and whether calibrated intervals and label sets cover."""

from experiments.certificates import coverage, one_call, tightness
from experiments.runner import Experiment

STUDIES = {
    "coverage": coverage.all_rows,
    "tightness": tightness.all_rows,
    "one-call": one_call.all_rows,
}


def main() -> None:
    parser = Experiment("certificates", __doc__, tightness.PRESETS)
    parser.add_argument("--study", choices=STUDIES, help="run one, and replace its rows in --out")
    args = parser.parse_args()
    with parser.running(args):
        names = [args.study] if args.study else STUDIES
        rows = [row for name in names for row in STUDIES[name](args.preset, args.cache)]
    parser.report(args, rows, partial=bool(args.study))


if __name__ == "__main__":
    main()
