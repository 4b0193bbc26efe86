"""The three variances that FedGC's study sweeps. The Snakefile imports this, so it stays light."""

SWEEPS = ("data_noise", "client_prior", "server_prior")
SWEEP_NAMES = {sweep: sweep.replace("_", " ") for sweep in SWEEPS}
