"""What every part uses: arrays, errors, storage, progress, lagged moments and privacy."""
