run: [demo]
seed: 0
datasets:
  demo: {preset: demo}
  hai: {preset: hai}
  swat: {preset: swat}
