name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.12
            3.15
      - run: bash .ci/run

  library:
    strategy:
      fail-fast: false
      matrix:
        os: [windows-latest, macos-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 40
    env:
      OMP_NUM_THREADS: 1
    steps:
      - uses: actions/checkout@v7
      - uses: actions/setup-python@v6
        with:
          python-version: "3.15"
      - run: python -m pip install -e ".[dev]"
      - run: python -m pytest -n auto

  slicer:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    env:
      SLICER_URL: https://download.slicer.org/download?os=linux&stability=release
    steps:
      - uses: actions/checkout@v7
      - name: Install Slicer's system libraries
        run: |
          sudo apt-get update -qq
          sudo apt-get install -qq -y xvfb libasound2t64 libglu1-mesa libnss3 \
            libpulse-mainloop-glib0 libqt5gui5t64 libxcb-cursor0
      - name: Download Slicer
        run: |
          mkdir "$RUNNER_TEMP/slicer"
          curl --fail --location --retry 3 "$SLICER_URL" |
            tar -xz --strip-components=1 -C "$RUNNER_TEMP/slicer"
      - name: Install the packages that the panel would install on first use
        run: |
          python="$RUNNER_TEMP/slicer/bin/PythonSlicer"
          "$python" -m pip install torch --index-url https://download.pytorch.org/whl/cpu
          "$python" -c "
          from UpperAirwaySegLib.slicer_ui.dependencies import PIP_DEPENDENCIES
          print(*(dependency.requirement for dependency in PIP_DEPENDENCIES), sep='\n')
          " > "$RUNNER_TEMP/requirements.txt"
          "$python" -m pip install -r "$RUNNER_TEMP/requirements.txt"
      - name: Run the module's self-test
        run: |
          xvfb-run -a -s "-screen 0 1600x900x24" "$RUNNER_TEMP/slicer/Slicer" \
            --no-splash --testing --additional-module-paths "$PWD/UpperAirwaySeg" \
            --python-code "import slicer.testing; slicer.testing.runUnitTest('$PWD/UpperAirwaySeg', 'UpperAirwaySeg')"
