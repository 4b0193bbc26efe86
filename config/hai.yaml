# HAI, with the paper's processes P1 to P3, and P4's tags as inputs of the link test.
# Rows labelled as attack are left out.
run: [hai]
datasets:
  hai:
    preset: hai
    download:
      release: "21.03" # or 20.07, 22.04, 23.05
      parts: [train1, train2]
    diagnose:
      parts: [test1] # The attacks to check against the normal parts.
    # To use files that you already have, in place of the download:
    # files: [hai-test1.csv, hai-train1.csv]
    # reading:
    #   label_files: [label-test1.csv] # 23.05 only; paired in order with the first files
