# P4, the simulator that sends control signals to the rest, is no process, as in the paper.
processes:
  P1: ["P1_*|x100*"]
  P2: ["P2_*"]
  P3: ["P3_*"]
# Left out, P4 looks like a link from P1 to P3. A data set's own inputs replace these.
spare_inputs: ["P4_*"]
