run: [demo]
seed: 0
datasets:
  demo: {preset: demo}
  synthetic: {preset: synthetic}
  hai: {preset: hai}
  swat: {preset: swat}
