"""The generalisation error of each client: exactly on finite alphabets, and for FedGC."""
