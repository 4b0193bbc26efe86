description: Fetching HAI and SWaT.
x-order: 1
properties:
  release:
    description: The release of HAI.
    type: string
    enum: ["20.07", "21.03", "22.04", "23.05"]
    default: "21.03"
  parts:
    description: The files of that release, such as train1 or test2.
    type: array
    items: {type: string}
    minItems: 1
    uniqueItems: true
    default: [train1]
  base_url:
    description: The address of a mirror that is laid out like HAI's repository, or null for GitHub.
    type: [string, "null"]
    pattern: "^https?://"
    default: null
  checksums:
    description: For a mirror whose files differ, each part's checksum as sha256:HEX or git-blob:HEX.
    type: object
    additionalProperties:
      description: Give sha256:HEX or git-blob:HEX.
      type: string
      pattern: "^(sha256:[0-9a-fA-F]{64}|git-blob:[0-9a-fA-F]{40})$"
    default: {}
  swat_sha256:
    description: The SHA-256 of the SWaT file at the private address in $FEDGC_SWAT_URL.
    type: [string, "null"]
    pattern: "^[0-9a-fA-F]{64}$"
    default: null
  attempts:
    description: How often a transfer is tried.
    type: integer
    minimum: 1
    default: 4
