"""The test of links between the sites' surprises, for plants whose sensors each have a life."""
