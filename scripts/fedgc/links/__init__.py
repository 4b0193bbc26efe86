"""The direct estimator: which process drives which, from one message a site."""
