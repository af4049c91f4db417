# A GitHub Actions workflow. Copy it to .github/workflows/, and check-model and limits.toml to ci/.
# It expects Simmer as a Git submodule in simmer/, which pins its version.
name: Model
on: [push, pull_request]
permissions:
  contents: read
jobs:
  check:
    runs-on: ubuntu-latest
    container: debian:13
    timeout-minutes: 30
    steps:
      # Without the Arm tools, flash, RAM and cycles would be estimates.
      - run: >-
          apt-get update && apt-get install -y --no-install-recommends
          build-essential ca-certificates gcc-arm-none-eabi git git-lfs libnewlib-arm-none-eabi
          python3-venv qemu-system-arm
      - uses: actions/checkout@v7
        with:
          lfs: true
          submodules: true
      # Simmer needs Python 3.14, which uv downloads.
      - run: python3 -m venv /opt/uv && /opt/uv/bin/pip install uv
      - run: /opt/uv/bin/uv venv --python 3.14 /opt/simmer
      # This is the light install, without PyTorch.
      - run: /opt/uv/bin/uv pip install --python /opt/simmer --requirements simmer/requirements/light.txt
      - run: /opt/uv/bin/uv pip install --python /opt/simmer --no-deps ./simmer
      - run: PATH="/opt/simmer/bin:$PATH" ci/check-model model/oven.simmer model/photos
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: model
          path: |
            simmer-junit.xml
            simmer-out
