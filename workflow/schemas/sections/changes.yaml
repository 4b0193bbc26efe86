description: Two periods whose links changes.csv compares. Without them, changes are sought. See docs/changes.md.
x-order: 3
properties:
  before:
    description: The first period's start and end, as times or as rows counted from 0. null leaves an end open.
    type: [array, "null"]
    items: {type: [integer, string, "null"]}
    minItems: 2
    maxItems: 2
    default: null
  after:
    description: The second period's.
    type: [array, "null"]
    items: {type: [integer, string, "null"]}
    minItems: 2
    maxItems: 2
    default: null
