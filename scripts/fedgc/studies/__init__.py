"""The studies: the papers' figures and claims, and calibrations on plants with a known truth.

Only the workflow imports this package, and each study can be read alone. The calibrations are
`link_calibration`, `monitor_calibration` and `fedgc_calibration`. They share the harness in
`calibration` and the simulated plants in `plants`, so read those two first.

The FedGC paper is reproduced by `paper_figures` and `paper_tables`, checked by `paper_claims` and
`paper_theorems`, and indexed by `paper_contents`. `extensions` studies its extensions, and `coins`
is the example of the paper on generalisation.
"""
