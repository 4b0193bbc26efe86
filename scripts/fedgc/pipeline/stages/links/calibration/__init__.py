"""The stages of the calibration target."""
