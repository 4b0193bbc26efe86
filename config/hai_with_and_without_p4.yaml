# HAI's manual says that P4, the simulator, sends control signals to the other processes. Links
# among P1-P3 that vanish once P4 is included were P4's doing. See docs/links.md.
run: [hai_without_p4, hai_with_p4]
datasets:
  hai_without_p4:
    preset: hai
    inputs: [] # Unless told so, the preset takes P4's tags as inputs.
    # files: [train1.csv.gz] # files that you already have, in place of the download
  hai_with_p4:
    preset: hai
    # files: [train1.csv.gz]
    processes:
      P1: ["P1_*|x100*"]
      P2: ["P2_*"]
      P3: ["P3_*"]
      P4: ["P4_*"]
