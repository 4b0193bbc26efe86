"""FedGC as in the first paper, from identification to its figures."""
