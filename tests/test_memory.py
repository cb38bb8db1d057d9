"""How a step's memory grows with the inner loop. XLA's analysis is exact, so nothing is timed."""

from benchmarks.memory import measure


def test_pacmaml_is_flat_where_maml_grows_and_rematerialisation_saves():
    rows = measure(quick=True)
    short, long = (
        {row["method"]: row["value"] for row in rows if row["metric"] == f"MiB_at_{steps}_steps"}
        for steps in (5, 200)
    )
    assert long["PACMAML"] < 1.1 * short["PACMAML"]
    assert long["MAML"] > 20 * short["MAML"]
    assert long["MAML, rematerialised"] < long["MAML"] / 4
