description: Reading and cleaning the files.
x-order: 3
properties:
  label_files:
    description: Files of attack labels, paired in order with the data files and aligned by row.
    type: array
    items: {type: string}
    default: []
  ignore_columns:
    description: Column names or glob patterns to leave out.
    type: array
    items: {type: string}
    default: []
  min_cross_correlation:
    description: Keep a column only if its absolute correlation with a column of another process exceeds this.
    type: number
    minimum: 0
    exclusiveMaximum: 1
    default: 0
