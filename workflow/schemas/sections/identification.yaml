description: The state-space model that FedGC starts from and is compared with.
x-order: 4
properties:
  method:
    description: Fit all sensors together (joint), or each process alone (local).
    enum: [joint, local]
    default: joint
  order:
    description: >-
      The number of states: auto, or a number (of the plant if joint, of each process if local), or
      if local a number for each process by name.
    anyOf:
      - const: auto
      - {type: integer, minimum: 1, maximum: 256}
      - {type: object, additionalProperties: {type: integer, minimum: 1, maximum: 64}}
    default: auto
  max_states:
    description: The most states that the automatic order gives one process.
    type: integer
    minimum: 1
    maximum: 64
    default: 6
  block_rows:
    description: Samples of past and of future in the Hankel matrix, or auto for up to 10.
    anyOf: [{const: auto}, {type: integer, minimum: 1, maximum: 100}]
    default: auto
  weighting:
    description: The weighting of the projection.
    enum: [n4sid, cva]
    default: n4sid
  threshold:
    description: The share of a state's squared norm that must lie in one process, or it goes to nobody.
    type: number
    exclusiveMinimum: 0
    maximum: 0.999
    default: 0.5
