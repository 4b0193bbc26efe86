"""Each FedGC client's error on data that it was not trained on."""
