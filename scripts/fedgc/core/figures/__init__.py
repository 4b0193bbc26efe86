"""What all figures share. Each figure itself lives beside its subject."""
