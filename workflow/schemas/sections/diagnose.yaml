description: Checking later rows against a data set's normal ones. See docs/diagnosis.md.
x-order: 3
properties:
  files:
    description: The later files, as paths or glob patterns. They are read like the data set's own.
    type: array
    items: {type: string, minLength: 1}
    default: []
  parts:
    description: "Of the hai preset: the parts to download and check, such as test1."
    type: array
    items: {type: string}
    uniqueItems: true
    default: []
  label_files:
    description: Files of attack labels, paired in order with the first later files and aligned by row.
    type: array
    items: {type: string}
    default: []
  start:
    description: >-
      The first row to check, as a time or a row counted from 0, or null. Without later files, the
      period is taken from the data set's own, and left out of its normal rows.
    type: [integer, string, "null"]
    minimum: 0
    default: null
  end:
    description: The last row to check, as a time, a whole day or a row counted from 0, or null.
    type: [integer, string, "null"]
    minimum: 0
    default: null
  labelled:
    description: Whether to check the data set's own files too, with the rows that they label as attack.
    type: boolean
    default: false
  accept:
    description: >-
      Periods of the later files to take as normal, such as a standby pump's run. Each is a start
      and an end, as events.csv gives them.
    type: array
    items:
      type: array
      items: {type: [integer, string]}
      minItems: 2
      maxItems: 2
    default: []
  limits:
    description: >-
      Engineering limits by tag, in the tag's own units, as in {T1: {high: 120}}. A reading beyond
      one is always a firm event, which nothing adapts to or accepts away.
    type: object
    additionalProperties:
      description: "Give a low limit, a high one or both, as in {low: 0.2, high: 4}."
      type: object
      additionalProperties: false
      minProperties: 1
      properties:
        low: {type: number}
        high: {type: number}
    default: {}
  false_alarms:
    description: The share of normal rows that may alarm.
    type: number
    exclusiveMinimum: 0
    maximum: 0.2
    default: 0.005
