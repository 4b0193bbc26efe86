description: The test of which process drives which. See docs/links.md.
x-order: 3
properties:
  fdr:
    description: The false discovery rate at which a link counts as detected.
    type: number
    exclusiveMinimum: 0
    exclusiveMaximum: 1
    default: 0.05
  max_lag:
    description: The longest delay to look for, in samples. The lags that matter are chosen from the data.
    type: integer
    minimum: 1
    maximum: 500
    default: 12
  order:
    description: >-
      The number of states that a process sends: auto, one number for every process, or a number
      for each process by name.
    anyOf:
      - const: auto
      - {type: integer, minimum: 1, maximum: 64}
      - {type: object, additionalProperties: {type: integer, minimum: 1, maximum: 64}}
    default: auto
  max_states:
    description: The most states that the automatic order gives one process.
    type: integer
    minimum: 1
    maximum: 64
    default: 8
