"""From a record to a state-space model with a block-diagonal C."""
