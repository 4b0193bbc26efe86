description: The simulated plant of the demo preset.
x-order: 2
properties:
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
