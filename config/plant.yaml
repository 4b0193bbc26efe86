# Your own plant. `fedgc init FILE...` writes such a file for you; docs/reading.md explains it.
run: [plant]
datasets:
  plant:
    # Paths or glob patterns, relative to the working folder.
    files: [monday.csv, tuesday.csv]
    # Column names or glob patterns. An exact name wins over a pattern.
    processes:
      boiler: ["P1_*"]
      turbine: ["P2_*", speed]
    # When a process runs. Without a rule, its stops are found from its own tags.
    running:
      turbine: {tag: speed, above: 100}
    reading:
      time_zone: Europe/Berlin
      start: "2024-03-04 06:00:00" # after the start-up
      exclude: [["2024-03-05 02:00:00", "2024-03-05 03:30:00"]] # a test of the valves
      missing_values: [-9999]
      ignore_columns: ["*_SP"]
