include: "synthetic.smk"
