channels:
  - conda-forge
  - nodefaults
dependencies:
  - python >=3.11
  - pytorch >=2.10
  - torchvision
  - numpy >=2
  - pandas >=2.2
  - scipy
  - pillow >=10.3
  - h5py >=3.10
  - safetensors
  - huggingface_hub
  - pydantic >=2.7
  - requests
  - pyzipper
  - tqdm
