$schema: https://json-schema.org/draft/2020-12/schema
description: The configuration of fedgc. Each file in sections/ adds one more top-level key.
type: object
additionalProperties: false
properties:
  run:
    description: The data sets that a plain run builds.
    type: array
    items: {type: string}
    uniqueItems: true
    default: [demo]
  seed:
    description: A whole number that decides every simulated draw.
    type: integer
    minimum: 0
    default: 0
  datasets:
    description: The data sets by name. Each name is a target, and a folder in results/.
    type: object
    additionalProperties:
      type: object
      additionalProperties: false
      properties:
        preset:
          description: The processes, preprocessing and source of a built-in data set.
          enum: [demo, synthetic, hai, swat]
        files:
          description: Paths or glob patterns, relative to the working folder. They replace a preset's source.
          type: array
          items: {type: string, minLength: 1}
          minItems: 1
        processes:
          description: Each process's columns, as names or glob patterns. They replace a preset's processes.
          type: object
          additionalProperties:
            type: array
            items: {type: string}
            minItems: 1
        inputs:
          description: >-
            Columns that act from outside, such as set points, demand and weather, as names or glob
            patterns. Every process is conditioned on them, and they belong to none. The hai preset
            takes P4's tags unless this is set; [] is none.
          type: array
          items: {type: string}
        running:
          description: >-
            When each process runs. Its other rows are stops, which are not learned from. Give a
            rule such as {tag: Firing Rate, above: 5}, or with below, on any column of the files;
            always, to look for no stops; or auto, the default, to find them from its own tags.
          type: object
          additionalProperties:
            description: >-
              Set it to auto, to always, or to a tag with one number that it stays above or below
              while the process runs, as in {tag: Firing Rate, above: 5}.
            properties:
              tag: {type: string, minLength: 1}
              above: {type: number}
              below: {type: number}
            anyOf:
              - const: auto
              - const: always
              - {type: object, required: [tag, above], maxProperties: 2}
              - {type: object, required: [tag, below], maxProperties: 2}
        cache:
          description: >-
            Whether --cache may store this data set, where anyone can read it. Unless set, only
            simulated data and downloaded HAI are stored. With privacy on, nothing is.
          type: boolean
