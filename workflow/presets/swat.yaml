# A tag's stage is the first digit of its number. Stage 6, nearly constant, is left out as in the paper.
processes:
  P1: ["*[A-Z ]1[0-9][0-9]*|P1_STATE"]
  P2: ["*[A-Z ]2[0-9][0-9]*|P2_STATE"]
  P3: ["*[A-Z ]3[0-9][0-9]*|P3_STATE"]
  P4: ["*[A-Z ]4[0-9][0-9]*|P4_STATE"]
  P5: ["*[A-Z ]5[0-9][0-9]*|P5_STATE"]
reading:
  min_cross_correlation: 0.3
