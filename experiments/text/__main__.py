"""Accuracy on LEOPARD's few-shot tasks after meta-training on GLUE, beside Ding et al.'s."""

from experiments.runner import Experiment
from experiments.text.study import PRESETS, run


def main() -> None:
    parser = Experiment("text", __doc__, PRESETS, data="glue/ and leopard/")
    args = parser.parse_args()
    for folder in (args.data / "glue", args.data / "leopard"):
        if not folder.is_dir():
            parser.error(f"There is no folder {folder}. docs/few-shot-results.md has the sources.")
    with parser.running(args):
        rows = run(args.preset, PRESETS[args.preset], args.data, args.cache)
    parser.report(args, rows)


if __name__ == "__main__":
    main()
