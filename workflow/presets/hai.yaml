# P4, the simulator that sends control signals to the rest, is left out as in the paper.
processes:
  P1: ["P1_*|x100*"]
  P2: ["P2_*"]
  P3: ["P3_*"]
