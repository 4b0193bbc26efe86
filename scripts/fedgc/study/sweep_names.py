"""The three variances that FedGC's study sweeps. The Snakefile imports this, so it stays light."""

SWEEPS = ("data_noise", "client_prior", "server_prior")
SWEEP_NAMES = {sweep: sweep.replace("_", " ") for sweep in SWEEPS}
SWEEP_SYMBOLS = dict(
    zip(SWEEPS, (r"$\Sigma_y$", r"$\Sigma_\theta^0$", r"$\Sigma_A^0$"), strict=True)
)
