"""Learning to search: the regret of `pacjax.search` on finished searches, beside baselines."""
