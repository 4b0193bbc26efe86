"""From the cells of a clock to instants, and from instants to an even grid."""
