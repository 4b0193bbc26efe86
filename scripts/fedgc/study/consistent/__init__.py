"""The consistent server step: an estimate of A that converges, with a confidence region."""
