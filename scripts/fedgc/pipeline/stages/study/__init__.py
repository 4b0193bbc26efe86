"""The stages of the FedGC study."""
