# SWaT, with the paper's stages 1 to 5 and its filter on correlation. iTrust hands the data out on
# request: put the workbook, or a CSV copy, into resources/.
run: [swat]
datasets:
  swat:
    preset: swat
    # To choose the file yourself:
    # files: [resources/SWaT_Dataset_Normal_v1.xlsx]
    reading:
      # The first six hours of the normal run are start-up. Without this line they are kept.
      start: 21601
    # To check the attacks against the normal run:
    # diagnose:
    #   files: [resources/SWaT_Dataset_Attack_v0.xlsx]
