description: The simulated plant of the demo and synthetic presets, or a system of your own.
x-order: 2
properties:
  system:
    description: >-
      An npz file with your own A, C, Q, R, processes, state_dims and sensor_dims, or null. It is
      simulated in place of the demo's plant, and of the settings here only rows applies.
    type: [string, "null"]
    minLength: 1
    default: null
  rows:
    description: The length of the record.
    type: integer
    minimum: 100
    default: 5000
  states:
    description: States in each process.
    type: integer
    minimum: 1
    default: 2
  sensors:
    description: Sensors in each process.
    type: integer
    minimum: 1
    default: 8
  sensor_noise:
    description: The variance of each sensor's noise; the states' innovations have variance 1.
    type: number
    exclusiveMinimum: 0
    default: 0.1
  links:
    description: The true links, each as [source, target].
    type: array
    items: {type: array, items: {type: string}, minItems: 2, maxItems: 2, uniqueItems: true}
    default: [[boiler, turbine], [turbine, condenser]]
  shift_every:
    description: "Of the synthetic preset: the rows between shifts of the mean, never, or auto for three shifts."
    anyOf: [{enum: [auto, never]}, {type: integer, minimum: 1}]
    default: auto
  known_input:
    description: "Of the synthetic preset: whether a client knows the input that holds its mean."
    type: boolean
    default: true
