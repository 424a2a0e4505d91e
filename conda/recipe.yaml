# rattler-build build --recipe conda --channel conda-forge --output-dir release/conda
# The package is the wheel's content without a Node of its own, since conda provides one.
package:
  name: drover
  version: 0.2.0

source:
  path: ..

build:
  number: 0
  skip: win
  script: $PYTHON -m pip install ./python --no-deps --no-build-isolation
  python:
    entry_points:
      - drover = drover.__main__:main
  dynamic_linking:
    # libsql and esbuild come built from npm, and need no library of conda's.
    binary_relocation: false

requirements:
  build:
    - nodejs >=20
  host:
    - python
    - pip
  run:
    - python
    - cloudpickle >=3,<4
    - nodejs >=20

tests:
  - python:
      imports:
        - drover
      # The wheel's platform tag says nothing of a conda package.
      pip_check: false
  - script:
      - 'test "$(DROVER_HOME=$PWD/home drover run echo ::: works)" = works'

about:
  summary: A task farm for local cores, SSH hosts, batch clusters and Kubernetes
  license: MIT
  license_file:
    - LICENSE
    - dist/NOTICES.txt
