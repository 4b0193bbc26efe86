description: The paper target's studies of privacy, nonlinear filters and forgetting.
x-study: true
x-order: 21
properties:
  rounds:
    description: The length of each simulated record.
    type: integer
    minimum: 200
    maximum: 100000
    default: 4000
