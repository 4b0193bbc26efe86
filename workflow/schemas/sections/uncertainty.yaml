description: The sweeps over data noise, client prior and server prior.
x-order: 6
properties:
  levels:
    description: The variances that each source takes in its sweep.
    type: array
    items: {type: number, exclusiveMinimum: 0, maximum: 1.0e+6}
    minItems: 1
    uniqueItems: true
    default: [1.0e-6, 1.0e-4, 1.0e-2, 1.0]
  baseline:
    description: The variance of the two sources that are not being swept.
    type: number
    exclusiveMinimum: 0
    maximum: 1.0e+6
    default: 1.0e-6
