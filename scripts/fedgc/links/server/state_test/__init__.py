"""The test of links between states, for plants whose sensors measure the same few things."""
