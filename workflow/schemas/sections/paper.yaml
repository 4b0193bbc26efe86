description: The paper's figures and tables.
x-study: true
x-order: 20
properties:
  members:
    description: The trainings in each ensemble that the recursion is checked against.
    type: integer
    minimum: 30
    maximum: 100000
    default: 1000
