# The paper's simulated case: noiseless states around means that shift, and a known model.
processes:
  client1: ["client1_*"]
  client2: ["client2_*"]
simulation:
  rows: 10001
  # The sweeps add their own noise to the record, so it has next to none.
  sensor_noise: 1.0e-6
  links: [[client1, client2]]
