# perispect.yaml, with torch held to a CUDA build. The solver would take a newer one for the CPU.
channels:
  - conda-forge
dependencies:
  - python 3.14.*
  - pytorch >=2.10 cuda*
  - torchvision
  - numpy >=2
  - pandas >=2.2
  - jinja2
  - tabulate
  - scipy
  - scikit-image >=0.24
  - scikit-learn >=1.5
  - matplotlib-base >=3.9
  - timm
  - pillow >=10.3
  - tifffile >=2024.8
  - imagecodecs >=2024.6
  - h5py >=3.10
  - safetensors
  - huggingface_hub
  - pydantic >=2.10
  - requests
  - tqdm
  - python-xxhash
  - pip
  - pip: [onnxruntime, pyzipper]
