"""FedGC: training a client and its row of the server's matrix."""
