"""Studies of simulated plants beyond plain FedGC: privacy, nonlinear plants and forgetting."""
