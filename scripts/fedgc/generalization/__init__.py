"""The generalisation error of FedGC's clients."""
