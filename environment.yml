# From the checkout: micromamba create -f environment.yml (or conda env create -f environment.yml)
name: trt-workbench
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.11
  - jupyterlab>=4.2,<5
  - graphviz
  - pip
  # The package brings PyTorch and TensorRT with it, through pip.
  - pip:
      - .[lab]
