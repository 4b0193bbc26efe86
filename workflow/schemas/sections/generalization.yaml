description: Estimating each client's error on data that it did not train on.
x-order: 8
properties:
  folds:
    description: The number of blocks in time that a record is cut into.
    type: integer
    minimum: 3
    maximum: 100
    default: 5
  gap:
    description: >-
      Samples left out between training and test rows, or auto for the time that the plant's
      slowest mode takes to fade to 5%, up to a quarter of a block.
    anyOf: [{const: auto}, {type: integer, minimum: 1}]
    default: auto
  records:
    description: >-
      The records that each point of a curve averages over: new ones for the demo's simulated
      plant, and otherwise up to this many stretches of the record.
    type: integer
    minimum: 3
    maximum: 1000
    default: 50
