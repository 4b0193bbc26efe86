# A simulated plant; the simulation section sets its size and its links.
processes:
  boiler: ["boiler_*"]
  turbine: ["turbine_*"]
  condenser: ["condenser_*"]
